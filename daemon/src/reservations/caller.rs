//! What the commands and the tools share: reading their arguments, calling the daemon, and words for its answer.

use std::{io, path::Path};

use berth_protocol::{
    api::{CreateReservation, Reservation},
    arbiter::{self, MAX_PATH_BYTES, MAX_PATHS, MAX_TTL_SECONDS, MAX_WAIT_SECONDS},
};
use tokio::task::spawn_blocking;

use super::{
    Refusal,
    desk::{Ask, Target, Told},
};
use crate::{
    agents::acp::paths,
    socket::{Call, Daemon, read_frame},
};

pub const INVALID: &str = "invalid_argument";

/// Relative paths start from `directory`.
pub fn reserve(
    directory: &Path,
    paths: &[String],
    ttl: Option<u64>,
    wait: Option<u64>,
) -> Result<Ask, Refusal> {
    if ttl.is_some_and(|seconds| !(1..=MAX_TTL_SECONDS).contains(&seconds)) {
        return Err(Refusal::new(INVALID, format!("The time to live is 1 to {MAX_TTL_SECONDS} seconds.")));
    }
    if wait.is_some_and(|seconds| seconds > MAX_WAIT_SECONDS) {
        return Err(Refusal::new(INVALID, format!("A wait is at most {MAX_WAIT_SECONDS} seconds.")));
    }
    let places: Result<Vec<_>, _> = counted(paths)?.iter().map(|path| places(directory, path)).collect();
    let mut wanted = CreateReservation::new(places?.concat());
    (wanted.ttl_seconds, wanted.wait_seconds) = (ttl, wait);
    Ok(Ask::Reserve(wanted))
}

pub fn release(directory: &Path, names: &[String], all: bool) -> Result<Ask, Refusal> {
    if all != names.is_empty() {
        return Err(Refusal::new(INVALID, "Either name ids or paths, or ask for all."));
    }
    if all {
        return Ok(Ask::ReleaseAll);
    }
    let mut targets = Vec::new();
    for name in counted(names)? {
        match name.parse() {
            Ok(id) => targets.push(Target::Id(id)),
            Err(_) => targets.extend(places(directory, name)?.into_iter().map(Target::Path)),
        }
    }
    Ok(Ask::Release(targets))
}

fn counted(names: &[String]) -> Result<&[String], Refusal> {
    match names.len() {
        1..=MAX_PATHS => Ok(names),
        _ => Err(Refusal::new(INVALID, format!("Name 1 to {MAX_PATHS} paths. A directory counts as one."))),
    }
}

/// What `path` leads to, as the arbiter spells it.
fn places(directory: &Path, path: &str) -> Result<Vec<String>, Refusal> {
    let invalid = |why: arbiter::InvalidPath| {
        Refusal::new(INVALID, format!("`{}` {why}.", &path[..path.floor_char_boundary(200)]))
    };
    if path.is_empty() || path.len() > MAX_PATH_BYTES {
        return arbiter::normalize(path).map(|path| vec![path]).map_err(invalid);
    }
    let places = paths::resolve(directory, Path::new(path));
    places.iter().map(|place| paths::reservable(place, path.ends_with('/')).map_err(invalid)).collect()
}

/// Dropping it ends the wait.
pub async fn call(ask: Ask, waiting: impl Fn(&str)) -> Result<Vec<Reservation>, Refusal> {
    let exchange = async {
        let daemon = spawn_blocking(|| Daemon::call(&Call::Reservations { ask })).await??;
        let (mut socket, mut reservations) = (daemon.into_async()?, Vec::new());
        loop {
            match serde_json::from_slice(&read_frame(&mut socket).await?)? {
                Told::Waiting(detail) => waiting(&detail),
                Told::Item(reservation) => reservations.push(reservation),
                Told::Done => return io::Result::Ok(Ok(reservations)),
                Told::Refused(refusal) => return Ok(Err(refusal)),
            }
        }
    };
    exchange.await.unwrap_or_else(|error| {
        let detail =
            format!("The machine's daemon does not answer ({error}). In a Berth machine, try again.");
        Err(Refusal::new("daemon_unavailable", detail))
    })
}

/// How to put the answer to `ask` into lines.
pub fn wording(ask: &Ask) -> fn(&[Reservation]) -> String {
    match ask {
        Ask::Reserve(_) => |reserved| {
            lines(reserved, "", |it, paths| match it.request_id {
                Some(_) => format!("Reserved {paths} as {}, until the request ends.", it.id),
                None => format!("Reserved {paths} as {}, until {:.0}.", it.id, it.expires_at),
            })
        },
        Ask::Release(_) | Ask::ReleaseAll => |released| {
            lines(released, "You hold nothing.", |it, paths| format!("Released {paths} ({}).", it.id))
        },
        Ask::List => |listed| {
            lines(listed, "Nothing is reserved.", |it, paths| {
                format!("{}  {}  until {:.0}  {paths}", it.id, it.holder.name, it.expires_at)
            })
        },
    }
}

fn lines(reservations: &[Reservation], none: &str, line: fn(&Reservation, String) -> String) -> String {
    let lines: Vec<_> = reservations.iter().map(|it| printable(&line(it, it.paths.join(", ")))).collect();
    if lines.is_empty() { none.to_owned() } else { lines.join("\n") }
}

/// Others choose the names and paths, and a terminal would obey their control characters.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
