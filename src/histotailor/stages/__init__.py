"""One thin file per DVC stage: read inputs, call the library, write outputs."""
