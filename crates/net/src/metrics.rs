//! What a site counts for Prometheus.

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Debug, Default)]
pub struct Metrics {
    pub aggregations: Counter,
    pub failures: Counter,
    pub left_out: Counter,
    pub sent_bytes: Counter,
    pub received_bytes: Counter,
    pub broken_connections: Counter,
    pub refused_connections: Counter,
    pub connections: Gauge,
    pub progress_percent: Gauge,
}

impl Metrics {
    /// The text exposition format.
    pub fn encode(&self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("hushsum"), String::new());
        for (name, help, counter) in [
            ("aggregations", "Aggregations that ended with a result", &self.aggregations),
            ("failures", "Aggregations that ended with an error", &self.failures),
            ("left_out", "Parties left out of results", &self.left_out),
            ("sent_bytes", "Bytes of messages sent", &self.sent_bytes),
            ("received_bytes", "Bytes of messages received", &self.received_bytes),
            ("broken_connections", "Connections that broke during an aggregation", &self.broken_connections),
            ("refused_connections", "Callers that did not prove a member's key", &self.refused_connections),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("connections", "Open connections to sites of the federation", &self.connections),
            ("progress_percent", "How far the current aggregation has come", &self.progress_percent),
        ] {
            registry.register(name, help, gauge.clone());
        }
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_that_dashboards_know() {
        let metrics = Metrics::default();
        metrics.left_out.inc_by(3);
        let text = metrics.encode();
        let samples: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("hushsum_")).collect();
        assert_eq!(
            samples.join(", "),
            "aggregations_total 0, failures_total 0, left_out_total 3, sent_bytes_total 0, received_bytes_total 0, \
             broken_connections_total 0, refused_connections_total 0, connections 0, progress_percent 0"
        );
    }
}
