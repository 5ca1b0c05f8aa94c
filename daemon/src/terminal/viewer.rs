//! One viewer of a terminal. It holds a place in the ring and at most one frame, however slow it is.

use std::{
    io, mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use berth_protocol::{
    TerminalId,
    api::Fault,
    terminal::{Input, MAX_FRAME_BYTES, Output, Reply},
};
use berth_tunnel::{Reader, Stream, Writer};
use tokio::{sync::SemaphorePermit, time::sleep};

use super::{MAX_VIEWERS, Terminal, Terminals};

/// Input that waits for the program keeps the daemon from reading that the viewer has left.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Where a viewer goes on that the ring has overtaken. From its oldest byte it would be overtaken again.
const CATCH_UP_BYTES: u64 = 64 << 10;

pub struct Viewer<'a> {
    terminal: Arc<Terminal>,
    offset: u64,
    _place: SemaphorePermit<'a>,
}

enum Step {
    Send(Vec<u8>),
    Skip(u64),
    Exit(i32),
    Wait,
}

impl<'a> Viewer<'a> {
    pub fn admit(terminals: &'a Terminals, id: &TerminalId, offset: Option<u64>) -> Result<Self, Fault> {
        let terminal = terminals.find(id)?;
        let (start, end) = {
            let ring = &terminal.screen.borrow().ring;
            (ring.start(), ring.end())
        };
        let offset = offset.unwrap_or(start);
        if offset > end {
            let detail = format!("`offset` is {offset}, and the terminal has printed only {end} bytes.");
            return Err(Fault::new("invalid_offset", detail));
        }
        let place = terminals.viewers.try_acquire().map_err(|_| {
            let detail = format!("The machine's terminals have {MAX_VIEWERS} viewers, the limit. Close one.");
            Fault::new("too_many_viewers", detail)
        })?;
        terminal.viewers.fetch_add(1, Ordering::Relaxed);
        Ok(Self { terminal, offset, _place: place })
    }

    pub async fn serve(self, stream: Stream) -> io::Result<()> {
        let (mut reader, mut writer) = stream.split();
        tokio::select! {
            ended = self.show(&mut writer) => ended,
            ended = self.listen(&mut reader) => ended,
        }
    }

    async fn show(&self, writer: &mut Writer) -> io::Result<()> {
        let (mut screen, mut size) = (self.terminal.screen.subscribe(), self.terminal.size.subscribe());
        let (mut offset, mut replaying) = (self.offset, true);
        writer.send(&Reply::Attached { terminal: self.terminal.view(), offset }).await?;
        loop {
            if size.has_changed().unwrap_or(false) {
                let size = *size.borrow_and_update();
                writer.send(&Output::Resized(size)).await?;
            }
            let first = mem::take(&mut replaying);
            let step = {
                let screen = screen.borrow_and_update();
                match (screen.ring.read(offset, MAX_FRAME_BYTES), screen.exit) {
                    (None, _) if first => Step::Skip(screen.ring.start()),
                    (None, _) => Step::Skip(screen.ring.end() - CATCH_UP_BYTES),
                    (Some([]), Some(exit)) => Step::Exit(exit.code),
                    (Some([]), None) => Step::Wait,
                    (Some(bytes), _) => Step::Send(bytes.to_vec()),
                }
            };
            match step {
                Step::Send(bytes) => {
                    writer.send(&Output::Bytes).await?;
                    writer.send_bytes(&bytes).await?;
                    offset += bytes.len() as u64;
                }
                Step::Skip(to) => {
                    writer.send(&Output::Skipped { offset: to, missed: to - offset }).await?;
                    offset = to;
                }
                Step::Exit(exit_code) => return writer.send(&Output::Exited { exit_code }).await,
                Step::Wait => tokio::select! {
                    _ = screen.changed() => {}
                    _ = size.changed() => size.mark_changed(),
                    () = sleep(HEARTBEAT) => writer.send(&Output::Heartbeat).await?,
                },
            }
        }
    }

    async fn listen(&self, reader: &mut Reader) -> io::Result<()> {
        loop {
            match reader.receive().await? {
                // What is typed after the program's end goes nowhere.
                Input::Bytes => drop(self.terminal.input.send(reader.receive_bytes().await?).await),
                Input::Resize(new) => {
                    self.terminal.size.send_if_modified(|size| mem::replace(size, new) != new);
                }
            }
        }
    }
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        self.terminal.viewers.fetch_sub(1, Ordering::Relaxed);
    }
}
