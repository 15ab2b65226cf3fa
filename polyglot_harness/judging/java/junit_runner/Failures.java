package polyglot;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;

/** Words a test's failure: each cause with its message and stack, down to the test's own frame. */
final class Failures {
    private static final int MAX_CAUSES = 10;

    static String describe(Throwable error) {
        var text = new StringBuilder();
        for (int depth = 0; error != null && depth < MAX_CAUSES; depth++, error = error.getCause()) {
            text.append(depth == 0 ? "" : "Caused by: ").append(error).append('\n');
            for (String frame : error instanceof StackOverflowError ? recursion(error) : frames(error)) {
                text.append("    at ").append(frame).append('\n');
            }
        }
        return text.toString().indent(4);
    }

    private static List<String> frames(Throwable error) {
        var frames = new ArrayList<String>();
        int shown = 0;
        for (StackTraceElement frame : error.getStackTrace()) {
            if (frame.getClassName().startsWith("org.junit.platform.")) {
                break;
            }
            frames.add(frame.toString());
            if (frame.getModuleName() == null) {
                shown = frames.size();
            }
        }
        return frames.subList(0, shown);
    }

    /** Where the stack runs out differs from run to run; the set of calls that repeat does not. */
    private static Set<String> recursion(Throwable error) {
        var seen = new HashSet<StackTraceElement>();
        var repeated = new TreeSet<String>();
        for (StackTraceElement frame : error.getStackTrace()) {
            if (!seen.add(frame) && frame.getModuleName() == null) {
                repeated.add(frame + ", repeatedly");
            }
        }
        return repeated;
    }
}
