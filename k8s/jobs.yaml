# The template of every Job. A Job gets `all`, then `driver`, `porter` or `stages`, then the section of its
# stage (`pretrain`), and then that of its full name (`pretrain@byol`).
#
# A section has `labels` (of the Job), `job` (its spec), `pod` (the pod's spec) and `container`, in
# Kubernetes' own fields. Mappings merge, lists of named things merge by name, and null removes a key.
# What belongs to one cluster can go in local.yaml instead, under cluster.jobs.
all:
  job:
    backoffLimit: 3 # evictions do not count
    ttlSecondsAfterFinished: 86400
  pod:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 60 # time to save a checkpoint
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      runAsGroup: 10001
      fsGroup: 10001
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: {type: RuntimeDefault}
    volumes:
      - {name: data, persistentVolumeClaim: {claimName: histotailor-data}}
      - {name: slides, persistentVolumeClaim: {claimName: histotailor-slides, readOnly: true}}
      - {name: tmp, emptyDir: {}}
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
  container:
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: data, mountPath: /data}
      - {name: slides, mountPath: /slides, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      - {name: shm, mountPath: /dev/shm}
    env:
      # The user id has no account, and libraries ask for its name and home.
      - {name: USER, value: histotailor}
      - {name: HOME, value: /tmp}
      - {name: HF_HOME, value: /data/huggingface}
      - {name: PYTHONUNBUFFERED, value: "1"}
      - {name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}

# Carries files and logs to and from the laptop.
porter:
  container:
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: 1, memory: 1Gi}

# Submits the stages, and hashes their outputs.
driver:
  job: {backoffLimit: 6}
  pod:
    serviceAccountName: histotailor-driver
    automountServiceAccountToken: true
  container:
    envFrom:
      - secretRef: {name: histotailor-storage, optional: true}
      - secretRef: {name: histotailor-tokens, optional: true}
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {cpu: 4, memory: 8Gi}

stages:
  # labels: {kueue.x-k8s.io/queue-name: my-queue}
  container:
    envFrom:
      - secretRef: {name: histotailor-tokens, optional: true}
    resources:
      limits: {cpu: 4, memory: 16Gi} # workers follow the CPU limit

masks: &tiling
  pods: 4
  container:
    resources:
      limits: {cpu: 8, memory: 24Gi}
tile: *tiling

# The stages that compute with torch. Pretraining uses every GPU that its pod has.
stain: &gpu
  pod:
    # nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  container:
    resources:
      limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
label: *gpu
colour: *gpu
pretrain: *gpu
embed: *gpu
finetune: *gpu
predict: *gpu
