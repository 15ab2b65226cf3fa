package polyglot;

import com.sun.source.util.TaskEvent;
import com.sun.source.util.TaskListener;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import javax.lang.model.element.Element;
import javax.lang.model.element.ElementKind;
import javax.lang.model.element.ExecutableElement;
import javax.lang.model.element.Modifier;
import javax.lang.model.element.PackageElement;
import javax.lang.model.element.Parameterizable;
import javax.lang.model.element.TypeElement;
import javax.lang.model.element.VariableElement;

/**
 * The declarations of a solution that the tests can reach by name. Against two solutions with the same surface, the
 * tests compile alike. It errs towards too much: any word of the tests counts as a name.
 */
final class Surface implements TaskListener {
    /** Constructors, and what `for` and `try` call without naming it. */
    private final Set<String> names = new HashSet<>(List.of("<init>", "iterator", "close"));
    /** The words that follow no dot, which include the names of the methods that the tests declare. */
    private final Set<String> undotted = new HashSet<>();
    private final Map<String, List<String>> byClassName = new TreeMap<>();

    Surface(List<String> tests) throws IOException {
        for (String test : tests) {
            String source = Files.readString(Path.of(test));
            names.addAll(words(source));
            undotted.addAll(words(source.replaceAll("\\.\\p{javaJavaIdentifierPart}+", ".")));
        }
    }

    @Override
    public void finished(TaskEvent event) {
        if (event.getKind() == TaskEvent.Kind.ANALYZE && event.getTypeElement() != null) {
            add(event.getTypeElement());
        }
    }

    /** The classes that the tests name, those that their declarations name, and so on. */
    String describe() {
        var reached = new TreeSet<String>();
        var wanted = new ArrayList<>(names);
        for (int next = 0; next < wanted.size(); next++) {
            for (String declaration : byClassName.getOrDefault(wanted.get(next), List.of())) {
                if (reached.add(declaration)) {
                    wanted.addAll(words(declaration));
                }
            }
        }
        return String.join("\n", reached);
    }

    private void add(TypeElement type) {
        var declarations = byClassName.computeIfAbsent(type.getSimpleName().toString(), name -> new ArrayList<>());
        var relatives = List.of(type.getSuperclass(), type.getInterfaces(), type.getPermittedSubclasses());
        declarations.add(declaration(type) + relatives + type.getAnnotationMirrors());
        // A private member matters only where it hides an inherited one.
        boolean inherits = !type.getSuperclass().toString().startsWith("java.lang.") || !type.getInterfaces().isEmpty();
        for (Element member : type.getEnclosedElements()) {
            Set<Modifier> modifiers = member.getModifiers();
            boolean named = names.contains(member.getSimpleName().toString());
            boolean visible = inherits || !modifiers.contains(Modifier.PRIVATE);
            // Tests may implement an interface with a lambda, or switch over all of an enum.
            boolean implied = type.getKind().isInterface() || modifiers.contains(Modifier.ABSTRACT)
                    || member.getKind().name().matches("ENUM_CONSTANT|RECORD_COMPONENT");
            if (member instanceof TypeElement nested) {
                add(nested);
            } else if (implied || (named && visible)) {
                declarations.add(declaration(member));
            }
        }
    }

    private String declaration(Element element) {
        var modifiers = new TreeSet<>(element.getModifiers());
        modifiers.remove(Modifier.SYNCHRONIZED);
        // In the unnamed package, `public` matters only to a method that a test overrides or inherits.
        boolean mayBeOverridden = undotted.contains("extends") || undotted.contains(element.getSimpleName().toString());
        if (inUnnamedPackage(element) && !(element.getKind() == ElementKind.METHOD && mayBeOverridden)) {
            modifiers.remove(Modifier.PUBLIC);
        }
        var parts = new ArrayList<Object>(List.of(element.getEnclosingElement(), element.getKind(), modifiers));
        parts.addAll(List.of(element.getSimpleName(), element.asType()));
        if (element instanceof Parameterizable generic) {
            generic.getTypeParameters().forEach(parameter -> parts.add(parameter.getBounds()));
        }
        if (element instanceof ExecutableElement method) {
            parts.addAll(List.of(method.getThrownTypes(), method.isVarArgs()));
        }
        if (element instanceof VariableElement field) {
            // A constant is copied into the classes that use it. As numbers, any string can be written to a file.
            Object constant = field.getConstantValue();
            parts.add(constant == null ? "" : constant.toString().chars().boxed().toList());
        }
        return parts.toString();
    }

    private static boolean inUnnamedPackage(Element element) {
        return element instanceof PackageElement named
                ? named.isUnnamed()
                : inUnnamedPackage(element.getEnclosingElement());
    }

    private static List<String> words(String text) {
        return List.of(text.split("[^\\p{javaJavaIdentifierPart}]+"));
    }
}
