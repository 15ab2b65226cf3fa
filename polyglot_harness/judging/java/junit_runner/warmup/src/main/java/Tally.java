import java.util.*;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.*;

/** Common language features and library calls, so that the class archives hold what solutions need. */
class Tally<T extends Comparable<T>> implements Iterable<T> {
    enum Size { NONE, SOME }

    record Entry(String word, long count) {}

    interface Rule { boolean allows(int value); }

    private static final Pattern SPACE = Pattern.compile("[\\s,]+|(\\d)$");
    private final Deque<T> items = new ArrayDeque<>(new LinkedList<T>());

    @Override
    public Iterator<T> iterator() {
        return new TreeSet<>(items).iterator();
    }

    static List<Entry> count(String text) {
        Map<String, Long> counts = Arrays.stream(SPACE.split(text))
                .filter(word -> !word.isEmpty())
                .map(String::toLowerCase)
                .collect(Collectors.groupingBy(Function.identity(), Collectors.counting()));
        List<Entry> entries = new ArrayList<>();
        for (var entry : counts.entrySet()) {
            entries.add(new Entry(entry.getKey(), entry.getValue()));
        }
        return entries.stream().sorted(Comparator.comparing(Entry::word)).collect(Collectors.toList());
    }

    static String describe(Size size, Object value) {
        Rule even = new Rule() {
            public boolean allows(int number) { return number % 2 == 0; }
        };
        int[] numbers = IntStream.rangeClosed(1, 4).filter(even::allows).toArray();
        try (Stream<String> words = Arrays.stream(numbers).mapToObj(number -> String.format("%d", number))) {
            return switch (size) {
                case NONE -> throw new IllegalArgumentException("no " + size + ' ' + numbers.length);
                case SOME -> value instanceof String text ? text + words.collect(Collectors.joining()) : "";
            };
        } catch (IllegalStateException | NoSuchElementException error) {
            return new StringBuilder().append(error).toString();
        }
    }
}
