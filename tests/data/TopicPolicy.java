import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Restricts new topics, as managed Kafka services do. */
public class TopicPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (request.configs().containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms is set by the service");
        }
        if (request.numPartitions() > 4) {
            throw new PolicyViolationException("this plan has at most 4 partitions");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
