import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.sun.net.httpserver.HttpServer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The threshold check as a careful Kafka Streams user would write it: exactly-once, RocksDB, each
 * child counted once, one outcome and one summary per parent. It has no nesting, deadlines,
 * rejects or forwarding, so it does less than the product. Extra arguments are Streams settings.
 */
public class Peer {
    static final ObjectMapper JSON = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    static final ObjectReader MESSAGES = JSON.readerFor(Message.class);
    static final int EXPECTED = 0, REQUIRED = 4, SUCCEEDED = 8, FAILED = 12, DECIDED = 16;

    public static class Message {
        public String child_id, status;
        public Integer expected;
        public int threshold_percentage = 100;
    }

    static class Check extends ContextualProcessor<String, byte[], String, byte[]> {
        KeyValueStore<String, byte[]> parents, children;

        @Override
        public void init(ProcessorContext<String, byte[]> context) {
            super.init(context);
            parents = context.getStateStore("parents");
            children = context.getStateStore("children");
        }

        @Override
        public void process(Record<String, byte[]> record) {
            try {
                apply(record, MESSAGES.readValue(record.value()));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        void apply(Record<String, byte[]> record, Message message) throws IOException {
            byte[] stored = parents.get(record.key());
            ByteBuffer parent = stored == null ? ByteBuffer.allocate(17).putInt(EXPECTED, -1) : ByteBuffer.wrap(stored.clone());
            boolean changed = false;
            if (message.expected != null && parent.getInt(EXPECTED) < 0) {
                parent.putInt(EXPECTED, message.expected);
                parent.putInt(REQUIRED, (int) (((long) message.expected * message.threshold_percentage + 99) / 100));
                changed = true;
            }
            if (message.child_id != null) {
                byte[] status = message.status.getBytes(StandardCharsets.UTF_8);
                if (children.putIfAbsent(record.key() + '\0' + message.child_id, status) == null) {
                    int counter = message.status.equals("success") ? SUCCEEDED : FAILED;
                    parent.putInt(counter, parent.getInt(counter) + 1);
                    changed = true;
                }
            }
            if (!changed) return;
            int expected = parent.getInt(EXPECTED), required = parent.getInt(REQUIRED);
            int succeeded = parent.getInt(SUCCEEDED), failed = parent.getInt(FAILED);
            if (expected >= 0) {
                if (parent.get(DECIDED) == 0 && (succeeded >= required || failed > expected - required)) {
                    parent.put(DECIDED, (byte) (succeeded < required ? 1 : failed == 0 ? 2 : 3));
                    emit(record, parent, "outcomes");
                }
                if (succeeded + failed == expected) emit(record, parent, "summaries");
            }
            parents.put(record.key(), parent.array());
        }

        void emit(Record<String, byte[]> record, ByteBuffer parent, String sink) throws IOException {
            String[] outcomes = {"", "THRESHOLD_FAILED", "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS"};
            Map<String, Object> event = new LinkedHashMap<>();
            event.put("parent_id", record.key());
            event.put("outcome", outcomes[parent.get(DECIDED)]);
            event.put("expected", parent.getInt(EXPECTED));
            event.put("required", parent.getInt(REQUIRED));
            event.put("succeeded", parent.getInt(SUCCEEDED));
            event.put("failed", parent.getInt(FAILED));
            event.put("decided_at", Instant.ofEpochMilli(record.timestamp()).toString());
            context().forward(record.withValue(JSON.writeValueAsBytes(event)), sink);
        }
    }

    /**
     * Runs the application that the environment names. If it names none, runs one for each line of standard input
     * (the variables as JSON) until the next line: each then starts with no state in a JVM that is already warm.
     */
    @SuppressWarnings("unchecked")
    public static void main(String[] arguments) throws IOException {
        if (System.getenv("THRESHOLD_APP_ID") != null) {
            Runtime.getRuntime().addShutdownHook(new Thread(start(System.getenv(), arguments)::close));
            return;
        }
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; System.out.println("closed")) {
            try (KafkaStreams streams = start(JSON.readValue(line, Map.class), arguments)) {
                input.readLine();
            }
        }
    }

    static KafkaStreams start(Map<String, String> env, String[] arguments) throws IOException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", env.get("THRESHOLD_BROKERS"));
        settings.put("application.id", env.get("THRESHOLD_APP_ID"));
        settings.put("state.dir", env.get("THRESHOLD_DATA_DIR"));
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("max.poll.records", 10_000);
        settings.put("batch.size", 512 << 10);
        for (String argument : arguments) settings.put(argument.split("=")[0], argument.split("=")[1]);

        var text = Serdes.String();
        var bytes = Serdes.ByteArray();
        Topology topology = new Topology()
            .addSource("input", text.deserializer(), bytes.deserializer(), env.get("THRESHOLD_INPUT_TOPIC"))
            .addProcessor("check", Check::new, "input")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("parents"), text, bytes).withCachingEnabled(), "check")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("children"), text, bytes), "check")
            .addSink("outcomes", env.get("THRESHOLD_OUTCOMES_TOPIC"), text.serializer(), bytes.serializer(), "check")
            .addSink("summaries", env.get("THRESHOLD_SUMMARIES_TOPIC"), text.serializer(), bytes.serializer(), "check");
        KafkaStreams streams = new KafkaStreams(topology, settings);
        streams.start();
        if (settings.containsKey("num.standby.replicas")) reportStandbys(streams, Integer.parseInt(env.get("THRESHOLD_HTTP_PORT")));
        return streams;
    }

    /** Tells the benchmark, as the worker's metrics do, whether each store is within Streams' acceptable.recovery.lag. */
    static void reportStandbys(KafkaStreams streams, int port) throws IOException {
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
        server.createContext("/metrics", exchange -> {
            StringBuilder lines = new StringBuilder("\n");
            if (streams.state() == KafkaStreams.State.RUNNING) {
                for (var store : streams.allLocalStorePartitionLags().values()) {
                    for (var lag : store.values()) lines.append("threshold_standby_caught_up " + (lag.offsetLag() <= 10_000 ? 1 : 0) + "\n");
                }
            }
            exchange.sendResponseHeaders(200, lines.length());
            try (var body = exchange.getResponseBody()) {
                body.write(lines.toString().getBytes(StandardCharsets.UTF_8));
            }
        });
        server.start();
    }
}
