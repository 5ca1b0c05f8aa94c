use crate::berth::embedded;

#[tokio::test]
async fn the_packed_client_runs_the_docs_example_and_its_streams_outlive_connections_and_tokens() {
    // Node.js 20 has its WebSocket behind this flag.
    super::run("client.js", &embedded(&[]).await, &[("NODE_OPTIONS", "--experimental-websocket")]).await;
}
