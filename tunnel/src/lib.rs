//! The multiplexed WebSocket between a machine and the gateway.
