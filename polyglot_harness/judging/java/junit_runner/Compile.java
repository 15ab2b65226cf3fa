package polyglot;

import com.sun.source.util.JavacTask;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import javax.tools.JavaCompiler;
import javax.tools.ToolProvider;

/**
 * Compile PREBUILT SURFACE OPTIONS... -- SOURCES... -- OPTIONS... -- SOURCES...: compiles the solution, and then the
 * tests. It writes the solution's surface to SURFACE, and leaves the tests out if that equals the file PREBUILT.
 */
public final class Compile {
    /** Differs from the 1 of a JVM that cannot start, which is no fault of the solution. */
    private static final int REJECTED = 10;

    public static void main(String[] arguments) throws IOException {
        var groups = new ArrayList<List<String>>(List.of(new ArrayList<>()));
        for (String argument : List.of(arguments).subList(2, arguments.length)) {
            if (argument.equals("--")) {
                groups.add(new ArrayList<>());
            } else {
                groups.get(groups.size() - 1).add(argument);
            }
        }
        var surface = new Surface(groups.get(3));
        JavacTask solution = task(groups.get(0), groups.get(1));
        solution.addTaskListener(surface);
        run(solution);
        Path prebuilt = Path.of(arguments[0]);
        String seen = surface.describe();
        Files.writeString(Path.of(arguments[1]), seen);
        if (!(Files.exists(prebuilt) && Files.readString(prebuilt).equals(seen))) {
            run(task(groups.get(2), groups.get(3)));
        }
    }

    private static JavacTask task(List<String> options, List<String> sources) {
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        var files = javac.getStandardFileManager(null, null, null);
        return (JavacTask) javac.getTask(null, files, null, options, null, files.getJavaFileObjectsFromStrings(sources));
    }

    private static void run(JavacTask task) {
        try {
            if (task.call()) {
                return;
            }
        } catch (RuntimeException crash) { // as on code that is nested too deeply
            System.err.println("javac failed: " + crash.getMessage());
        }
        System.exit(REJECTED);
    }
}
