//! Real servers for Berth's tests, and the stand-in for GitHub.
