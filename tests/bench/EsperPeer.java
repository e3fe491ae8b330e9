import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.espertech.esper.common.client.EPCompiled;
import com.espertech.esper.common.client.EventSender;
import com.espertech.esper.common.client.EventType;
import com.espertech.esper.common.client.configuration.Configuration;
import com.espertech.esper.common.client.util.EventTypeBusModifier;
import com.espertech.esper.common.client.util.EventUnderlyingType;
import com.espertech.esper.common.client.util.StatementProperty;
import com.espertech.esper.common.client.util.StatementType;
import com.espertech.esper.compiler.client.CompilerArguments;
import com.espertech.esper.compiler.client.EPCompileException;
import com.espertech.esper.compiler.client.EPCompilerProvider;
import com.espertech.esper.runtime.client.DeploymentOptions;
import com.espertech.esper.runtime.client.EPDeployException;
import com.espertech.esper.runtime.client.EPEventService;
import com.espertech.esper.runtime.client.EPRuntime;
import com.espertech.esper.runtime.client.EPRuntimeProvider;
import com.espertech.esper.runtime.client.EPStatement;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;

/**
 * Measures Esper on one workload, and prints the result as one line of JSON.
 *
 * <pre>java -cp CLASSPATH EsperPeer.java rules.epl events.jsonl passes</pre>
 *
 * <p>The result has two timings: "engine" starts from parsed events, and "file" includes parsing
 * the JSON lines. Each is the best of the passes that follow one warm-up. Every pass has a fresh
 * runtime, set up outside the timing. "state_bytes" is how much the heap has grown over the last
 * pass, after collecting garbage.
 */
public final class EsperPeer {
    private EsperPeer() {}

    public static void main(String[] args) throws Exception {
        if (args.length != 3 || !args[2].matches("[1-9][0-9]{0,5}")) {
            System.err.println("usage: EsperPeer rules.epl events.jsonl passes");
            System.exit(2);
        }
        int passes = Integer.parseInt(args[2]);
        String text = Files.readString(Path.of(args[0]));
        long start = System.nanoTime();
        var rules = new Rules(text);
        double compileSeconds;
        Source file;
        try (var engine = new Engine(rules)) {
            compileSeconds = (System.nanoTime() - start) / 1e9;
            file = new EventFile(Path.of(args[1]), engine.types);
        }

        // The file is measured first, before the parsed events fill the heap.
        Result fromFile = bestOf(passes, rules, file);
        var recording = new Recording();
        file.sendTo(recording);
        Result parsed = bestOf(passes, rules, recording);

        String shape = "{\"engine\":%s,\"file\":%s,\"compile_seconds\":%f,\"state_bytes\":%d}%n";
        System.out.printf(
                Locale.ROOT, shape, parsed.json(), fromFile.json(), compileSeconds,
                fromFile.stateBytes());
    }

    private static Result bestOf(int passes, Rules rules, Source source) throws Exception {
        Result warmUp = timePass(rules, source);
        long bestNanos = Long.MAX_VALUE;
        long stateBytes = 0;
        for (int pass = 0; pass < passes; pass++) {
            Result result = timePass(rules, source);
            if (result.matches() != warmUp.matches()) {
                throw new IllegalStateException("the passes disagree on the number of matches");
            }
            bestNanos = Math.min(bestNanos, result.nanos());
            stateBytes = result.stateBytes();
        }
        return new Result(warmUp.events(), warmUp.matches(), bestNanos, stateBytes);
    }

    private static Result timePass(Rules rules, Source source) throws Exception {
        try (var engine = new Engine(rules)) {
            long heap = liveBytes();
            long start = System.nanoTime();
            source.sendTo(engine);
            long nanos = System.nanoTime() - start;
            long growth = Math.max(0, liveBytes() - heap);
            return new Result(engine.events, engine.matches, nanos, growth);
        }
    }

    private static long liveBytes() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    private record Result(long events, long matches, long nanos, long stateBytes) {
        String json() {
            String shape = "{\"events\":%d,\"matches\":%d,\"events_per_second\":%.0f}";
            return String.format(Locale.ROOT, shape, events, matches, events * 1e9 / nanos);
        }
    }

    private interface Source {
        void sendTo(Target target) throws IOException;
    }

    private interface Target {
        /** Takes one event. {@code type} is the index of its schema in the rule file. */
        void send(int type, long time, Object[] values);
    }

    /**
     * The compiled rules. Every pass loads their classes through this one class loader, so code
     * that the JIT has compiled is reused.
     */
    private static final class Rules extends ClassLoader {
        private final Configuration configuration = fastestConfiguration();
        private final EPCompiled compiled;

        Rules(String text) throws EPCompileException {
            super(EPRuntime.class.getClassLoader());
            var arguments = new CompilerArguments(configuration);
            compiled = EPCompilerProvider.getCompiler().compile(text, arguments);
        }

        /**
         * Esper's fastest settings: events as object arrays, an external clock, and no locking or
         * ordering of dispatch.
         */
        private static Configuration fastestConfiguration() {
            var configuration = new Configuration();
            var eventMeta = configuration.getCommon().getEventMeta();
            eventMeta.setDefaultEventRepresentation(EventUnderlyingType.OBJECTARRAY);

            var byteCode = configuration.getCompiler().getByteCode();
            byteCode.setAccessModifiersPublic();
            byteCode.setBusModifierEventType(EventTypeBusModifier.BUS);

            var runtime = configuration.getRuntime();
            runtime.getExecution().setDisableLocking(true);
            runtime.getThreading().setInternalTimerEnabled(false);
            runtime.getThreading().setInsertIntoDispatchPreserveOrder(false);
            runtime.getThreading().setListenerDispatchPreserveOrder(false);
            runtime.getThreading().setNamedWindowConsumerDispatchPreserveOrder(false);
            return configuration;
        }

        @Override
        protected Class<?> findClass(String name) throws ClassNotFoundException {
            Map<String, byte[]> classes = compiled.getClasses();
            if (!classes.containsKey(name)) {
                return super.findClass(name);
            }
            return defineClass(name, ByteBuffer.wrap(classes.get(name)), null);
        }
    }

    /** A runtime that counts the events it is sent and the rows its rules put out. */
    private static final class Engine implements Target, AutoCloseable {
        private final List<EventType> types = new ArrayList<>();
        private final EPRuntime runtime;
        private final EPEventService eventService;
        private final EventSender[] senders;
        private long clock;
        private long events;
        private long matches;

        Engine(Rules rules) throws EPDeployException {
            String name = UUID.randomUUID().toString();
            runtime = EPRuntimeProvider.getRuntime(name, rules.configuration);
            eventService = runtime.getEventService();
            eventService.advanceTime(clock);
            var options = new DeploymentOptions().setDeploymentClassLoaderOption(unused -> rules);
            var deployment = runtime.getDeploymentService().deploy(rules.compiled, options);
            Arrays.stream(deployment.getStatements()).forEach(this::register);
            senders = new EventSender[types.size()];
            Arrays.setAll(senders, type -> eventService.getEventSender(types.get(type).getName()));
        }

        private void register(EPStatement statement) {
            Object kind = statement.getProperty(StatementProperty.STATEMENTTYPE);
            if (kind == StatementType.SELECT) {
                statement.addListener((rows, retracted, source, owner) -> {
                    if (rows != null) {
                        matches += rows.length;
                    }
                });
            } else if (kind == StatementType.CREATE_SCHEMA) {
                types.add(statement.getEventType());
            }
        }

        @Override
        public void send(int type, long time, Object[] values) {
            events++;
            if (time != clock) {
                eventService.advanceTime(time);
                clock = time;
            }
            senders[type].sendEvent(values);
        }

        @Override
        public void close() {
            runtime.destroy();
        }
    }

    /** Parsed events, held in parallel arrays so that replaying them takes almost no time. */
    private static final class Recording implements Source, Target {
        private int[] types = new int[1];
        private long[] times = new long[1];
        private Object[][] rows = new Object[1][];
        private int size;

        @Override
        public void send(int type, long time, Object[] values) {
            if (size == rows.length) {
                types = Arrays.copyOf(types, 2 * size);
                times = Arrays.copyOf(times, 2 * size);
                rows = Arrays.copyOf(rows, 2 * size);
            }
            types[size] = type;
            times[size] = time;
            rows[size++] = values;
        }

        @Override
        public void sendTo(Target target) {
            for (int index = 0; index < size; index++) {
                target.send(types[index], times[index], rows[index]);
            }
        }
    }

    /** The fixed text in one event type's JSON lines: their opening, and each field's key. */
    private record Layout(byte[] opening, byte[][] keys, Class<?>[] classes) {
        static Layout of(EventType type) {
            String[] names = type.getPropertyNames();
            if (!names[0].equals("time")) {
                throw new IllegalArgumentException(type.getName() + " must begin with its time");
            }
            var keys = new byte[names.length][];
            var classes = new Class<?>[names.length];
            Arrays.setAll(keys, field -> (",\"" + names[field] + "\":").getBytes(ISO_8859_1));
            Arrays.setAll(classes, field -> type.getPropertyType(names[field]));
            String opening = "{\"type\":\"" + type.getName() + "\"";
            return new Layout(opening.getBytes(ISO_8859_1), keys, classes);
        }
    }

    /**
     * A minimal reader of JSON lines. It accepts only what the generator writes: ASCII without
     * spaces, escapes or exponents, and every field in the schema's order. A full JSON parser would
     * make Esper's timing worse.
     */
    private static final class EventFile implements Source {
        private final Path path;
        private final Layout[] layouts;
        private final byte[] bytes = new byte[64 * 1024];
        private int cursor;

        EventFile(Path path, List<EventType> types) {
            this.path = path;
            layouts = types.stream().map(Layout::of).toArray(Layout[]::new);
        }

        @Override
        public void sendTo(Target target) throws IOException {
            var buffer = ByteBuffer.wrap(bytes);
            try (var channel = FileChannel.open(path)) {
                while (channel.read(buffer) > 0) {
                    int lastNewline = buffer.position() - 1;
                    while (lastNewline >= 0 && bytes[lastNewline] != '\n') {
                        lastNewline--;
                    }
                    cursor = 0;
                    while (cursor < lastNewline) {
                        sendLine(target);
                    }
                    buffer.flip().position(cursor).compact();
                }
            }
            if (buffer.position() > 0) {
                throw new IOException(path + " has a line without an end");
            }
        }

        private void sendLine(Target target) throws IOException {
            int type = 0;
            while (!skip(layouts[type].opening())) {
                if (++type == layouts.length) {
                    throw new IOException(path + " has an event of an undeclared type");
                }
            }
            Layout layout = layouts[type];
            var values = new Object[layout.keys().length];
            for (int field = 0; field < values.length; field++) {
                if (!skip(layout.keys()[field])) {
                    throw new IOException(path + " has fields out of the schema's order");
                }
                Class<?> wanted = layout.classes()[field];
                values[field] = wanted == String.class ? string() : number(wanted);
            }
            cursor += "}\n".length();
            target.send(type, (Long) values[0], values);
        }

        private boolean skip(byte[] text) {
            int end = Math.min(cursor + text.length, bytes.length);
            boolean found = Arrays.equals(bytes, cursor, end, text, 0, text.length);
            if (found) {
                cursor = end;
            }
            return found;
        }

        private String string() {
            int first = cursor + 1;
            int length = 0;
            while (bytes[first + length] != '"') {
                length++;
            }
            cursor = first + length + 1;
            return new String(bytes, first, length, ISO_8859_1);
        }

        private Object number(Class<?> wanted) {
            int sign = 1;
            if (bytes[cursor] == '-') {
                sign = -1;
                cursor++;
            }
            long digits = appendDigits(0);
            if (wanted == Long.class) {
                return sign * digits;
            }
            double divisor = sign;
            if (bytes[cursor] == '.') {
                int firstDecimal = ++cursor;
                digits = appendDigits(digits);
                for (int decimal = firstDecimal; decimal < cursor; decimal++) {
                    divisor *= 10;
                }
            }
            return digits / divisor;
        }

        private long appendDigits(long leading) {
            long digits = leading;
            int end = cursor;
            for (; bytes[end] >= '0' && bytes[end] <= '9'; end++) {
                digits = 10 * digits + bytes[end] - '0';
            }
            cursor = end;
            return digits;
        }
    }
}
