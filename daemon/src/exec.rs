//! The `Exec` call: admitting a command, and relaying between it and the stream.

use std::{io, path::Path, time::Duration};

use berth_protocol::{
    api::Fault,
    machine::WORKSPACE,
    tunnel::{Cancel, Exec, ExecEvent},
};
use berth_tunnel::Stream;
use nix::unistd::{AccessFlags, access};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    process::{Event, Process, Spec},
    worker::Machine,
};

pub async fn answer(machine: &Machine, exec: Exec, stream: Stream) -> io::Result<()> {
    let (mut reader, mut writer) = stream.split();
    let Process { mut events, kill } = match admit(machine, exec).await {
        Ok(process) => process,
        Err(fault) => return writer.send(&ExecEvent::Rejected { fault }).await,
    };
    let stops = machine.notices.borrow().stops;
    // A task of its own, so that a cancel counts even if its sender hangs up at once.
    let listening = AbortOnDropHandle::new(tokio::spawn(async move {
        if reader.receive::<Cancel>().await.is_ok() {
            kill.cancel();
        }
    }));
    let relayed = async {
        writer.send(&ExecEvent::Started).await?;
        while let Some(event) = events.recv().await {
            let (announcement, bytes) = match event {
                Event::Stdout(bytes) => (ExecEvent::Stdout, bytes),
                Event::Stderr(bytes) => (ExecEvent::Stderr, bytes),
                Event::Exited { exit_code, timed_out } => {
                    let stopped = machine.notices.borrow().stopped_after(stops);
                    if let Some(why) = stopped.filter(|_| exit_code != 0) {
                        writer.send(&ExecEvent::Stderr).await?;
                        writer.send_bytes(format!("berthd: {}\n", why.detail).as_bytes()).await?;
                    }
                    return writer.send(&ExecEvent::Exited { exit_code, timed_out }).await;
                }
            };
            writer.send(&announcement).await?;
            writer.send_bytes(&bytes).await?;
        }
        Ok(())
    }
    .await;
    if relayed.is_err() {
        listening.detach();
    }
    relayed
}

async fn admit(machine: &Machine, exec: Exec) -> Result<Process, Fault> {
    let _admission = machine.admit(exec.generation).await?;
    let cwd = exec.cwd.as_ref().map_or_else(|| WORKSPACE.into(), |cwd| Path::new(WORKSPACE).join(cwd));
    // The dot makes a file fail as well.
    if let Err(error) = access(&cwd.join("."), AccessFlags::X_OK) {
        let detail = format!("The command cannot run in {}: {}.", cwd.display(), error.desc());
        return Err(Fault::new("invalid_cwd", detail));
    }
    let slot = machine.occupy()?;
    let Exec { command, env, stdin, timeout_seconds, .. } = exec;
    let time_limit = Duration::from_secs(timeout_seconds);
    Ok(Process::start(&machine.domains, Spec { command, cwd, env, stdin, time_limit }, Some(slot)))
}
