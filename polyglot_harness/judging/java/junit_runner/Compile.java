package polyglot;

import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import javax.tools.JavaCompiler;
import javax.tools.ToolProvider;

/**
 * Does the compilations in ../.job, until one fails. Each is two lines: options, and then sources, with NUL between
 * words. With the argument "warm" it does one job after another, as WarmCompiler describes.
 */
public final class Compile {
    /** Differs from the 1 of a JVM that cannot start, which is no fault of the solution. */
    private static final int REJECTED = 10;
    private static final Pattern ERROR_COUNT = Pattern.compile("(?m)^\\d+ errors?$");

    public static void main(String[] arguments) throws IOException {
        if (arguments.length == 0) {
            try {
                System.exit(compile(new PrintWriter(System.err, true)));
            } catch (RuntimeException crash) { // as on code that is nested too deeply
                System.err.println("javac failed: " + crash.getMessage());
                System.exit(REJECTED);
            }
        }
        // A crash ends the process here, since it may have left javac's shared state damaged.
        try (var requests = new FileInputStream("../.requests"); var replies = new FileOutputStream("../.replies")) {
            while (requests.read() != -1) {
                var output = new StringWriter();
                int status = compile(new PrintWriter(output));
                if (status == REJECTED && !ERROR_COUNT.matcher(output.toString()).find()) {
                    return; // javac has caught its own crash
                }
                Files.write(Path.of("../.built/output"), output.toString().getBytes());
                replies.write(status);
            }
        }
    }

    private static int compile(PrintWriter output) throws IOException {
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        var lines = Files.readAllLines(Path.of("../.job")).stream().map(line -> List.of(line.split("\0"))).toList();
        for (int line = 0; line < lines.size(); line += 2) {
            // A file manager remembers what it has read, so none is used twice.
            try (var files = javac.getStandardFileManager(null, null, null)) {
                var sources = files.getJavaFileObjectsFromStrings(lines.get(line + 1));
                if (!javac.getTask(output, files, null, lines.get(line), null, sources).call()) {
                    return REJECTED;
                }
            }
        }
        return 0;
    }
}
