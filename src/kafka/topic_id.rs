//! A topic's id, the only sign that it was deleted and made again. rdkafka has no safe call for
//! it, so this file is a boundary with librdkafka.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;

/// `None` if the broker gave no answer. Brokers before Kafka 2.8 give zero.
pub fn topic_id<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Option<u128> {
    let name = CString::new(topic).ok()?;
    let handle = client.native_ptr();
    let timeout = timeout.as_millis() as i32;
    let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
    // SAFETY: `client` keeps the handle alive. Each object is made here, is destroyed once, and
    // outlives its uses; librdkafka copies the request's arguments, and counts references to the queue.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let queue = sys::rd_kafka_queue_new(handle);
        let options = sys::rd_kafka_AdminOptions_new(handle, operation);
        let mut complaint = [0; 128];
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout,
            complaint.as_mut_ptr(),
            complaint.len(),
        );
        sys::rd_kafka_DescribeTopics(handle, topics, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, timeout * 2);
        let id = read_id(event);
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_queue_destroy(queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
        id
    }
}

/// # Safety
/// `event` is null or a live event.
unsafe fn read_id(event: *mut sys::rd_kafka_event_t) -> Option<u128> {
    // SAFETY: all that is read belongs to the event, and each pointer is checked before its use.
    unsafe {
        let result = sys::rd_kafka_event_DescribeTopics_result(event.as_mut()?).as_ref()?;
        let mut count = 0;
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let description = *descriptions.as_ref().filter(|_| count == 1)?;
        if !sys::rd_kafka_TopicDescription_error(description).is_null() {
            return None;
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(description).as_ref()?;
        let high = sys::rd_kafka_Uuid_most_significant_bits(id);
        let low = sys::rd_kafka_Uuid_least_significant_bits(id);
        Some(u128::from(high as u64) << 64 | u128::from(low as u64))
    }
}
