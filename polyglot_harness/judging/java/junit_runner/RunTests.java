package polyglot;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** RunTests CLASSES REPORT: prints each outcome. REPORT gets "OUTCOME NAME" lines, then "whole" if all tests ended. */
public final class RunTests implements TestExecutionListener {
    private final PrintStream out = System.out; // a solution may replace System.out
    private final Set<TestIdentifier> unfinished = ConcurrentHashMap.newKeySet();
    private final StringBuilder report = new StringBuilder();
    private TestPlan plan;
    private int passed;
    private int failed;
    private int skipped;

    public static void main(String[] arguments) throws IOException {
        var request = LauncherDiscoveryRequestBuilder.request();
        Path classes = Path.of(arguments[0]);
        try (var paths = Files.walk(classes)) {
            for (Path path : paths.filter(Files::isRegularFile).sorted().toList()) {
                String name = classes.relativize(path).toString().replace(".class", "").replace('/', '.');
                request.selectors(DiscoverySelectors.selectClass(name));
            }
        }
        var run = new RunTests();
        // The judge looks for this line, which no solution can take back, to know that the JVM itself works.
        run.out.println("Running the tests.");
        LauncherFactory.create().execute(request.build(), run);
        run.out.println("\n" + run.passed + " passed, " + run.failed + " failed, " + run.skipped + " skipped");
        Thread.interrupted(); // a flag that a solution left set would close the report's channel
        Files.write(Path.of(arguments[1]), (run.report + (run.unfinished.isEmpty() ? "whole" : "cut")).getBytes());
        System.exit(run.failed == 0 ? 0 : 1); // as under Gradle, threads left running do not hold the JVM
    }

    @Override
    public void testPlanExecutionStarted(TestPlan plan) {
        this.plan = plan;
        for (TestIdentifier root : plan.getRoots()) {
            unfinished.addAll(plan.getDescendants(root));
        }
    }

    @Override
    public synchronized void executionSkipped(TestIdentifier test, String reason) {
        unfinished.remove(test);
        if (test.isTest()) {
            skipped++;
            record(test, "skipped");
        }
        for (TestIdentifier child : plan.getChildren(test)) {
            executionSkipped(child, reason);
        }
    }

    @Override
    public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
        unfinished.remove(test);
        // An aborted test fails too: Gradle would skip it, and a solution can cause that.
        if (result.getStatus() != TestExecutionResult.Status.SUCCESSFUL) {
            failed++;
            record(test, "failed");
            result.getThrowable().ifPresent(error -> out.println(Failures.describe(error)));
        } else if (test.isTest()) {
            passed++;
            record(test, "passed");
        }
    }

    private void record(TestIdentifier test, String outcome) {
        report.append(outcome).append(' ').append(name(test).replace('\n', ' ')).append('\n');
        out.println(name(test) + " " + outcome.toUpperCase(Locale.ROOT));
    }

    private String name(TestIdentifier test) {
        TestIdentifier parent = plan.getParent(test).orElse(null);
        boolean outermost = parent == null || parent.getParentId().isEmpty();
        return outermost ? test.getDisplayName() : name(parent) + " > " + test.getDisplayName();
    }
}
