//! Points at which a debug build dies on request, so that a test can try every one of them.
//!
//! `BERTH_TEST_CRASH_AT=POINT#N` kills the process the Nth time that it passes the point. With any
//! value, each point that it passes is logged. A release build ignores the variable, as it does
//! the one of [`skips_final_push`].

use std::{
    env,
    fmt::Display,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::sys::signal::{Signal, raise};

static REQUEST: LazyLock<Option<String>> =
    LazyLock::new(|| env::var("BERTH_TEST_CRASH_AT").ok().filter(|_| cfg!(debug_assertions)));
static PASSES: AtomicU32 = AtomicU32::new(0);

/// Takes a step whose effect outlasts the process, between the points `before STEP` and `after STEP`.
pub async fn step<T>(name: impl Display, step: impl Future<Output = T>) -> T {
    pass("before", &name);
    let outcome = step.await;
    pass("after", &name);
    outcome
}

/// `BERTH_TEST_SKIP_FINAL_PUSH` breaks the close on purpose, to show that the soak notices.
pub fn skips_final_push() -> bool {
    cfg!(debug_assertions) && env::var_os("BERTH_TEST_SKIP_FINAL_PUSH").is_some()
}

fn pass(side: &str, name: &impl Display) {
    let Some(request) = &*REQUEST else { return };
    let point = format!("{side} {name}");
    tracing::info!(point, "crash point");
    if let Some((wanted, count)) = request.rsplit_once('#')
        && wanted == point
        && count.parse() == Ok(PASSES.fetch_add(1, Ordering::SeqCst) + 1)
    {
        let _ = raise(Signal::SIGKILL);
    }
}
