package polyglot;

import java.util.Arrays;
import javax.tools.ToolProvider;

/** Runs javac once for each group of arguments that ends in "--", in one JVM, until one fails. */
public final class Compile {
    /** Differs from the 1 of a JVM that cannot start, which is no fault of the solution. */
    private static final int REJECTED = 10;

    public static void main(String[] arguments) {
        int start = 0;
        for (int end = 0; end < arguments.length; end++) {
            if (arguments[end].equals("--")) {
                String[] group = Arrays.copyOfRange(arguments, start, end);
                if (ToolProvider.getSystemJavaCompiler().run(null, null, null, group) != 0) {
                    System.exit(REJECTED);
                }
                start = end + 1;
            }
        }
    }
}
