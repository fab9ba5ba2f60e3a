// Confirms the selected predictions as they are: "solid: predicted" becomes "solid".
import qupath.lib.objects.classes.PathClass

getSelectedObjects().each { object ->
    def name = object.getPathClass()?.toString()
    if (name?.endsWith(': predicted') && !name.startsWith('unfamiliar:')) {
        object.setPathClass(PathClass.fromString(name - ~/: predicted$/))
    }
}
fireHierarchyUpdate()
