//! A typed client for Berth's API.
