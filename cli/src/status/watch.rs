//! `telewarp status --watch`: redrawn in place on a terminal, and appended to anything else.
//!
//! It changes none of the terminal's modes, so any signal may end it, and the last frame stays.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use telewarp_protocol::FailureKind;
use telewarp_scheduler::admin::Admin;

use super::tables;
use crate::terminal::{self, plain};
use crate::values::show_seconds;

const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Ends with an error if the first call fails or the token is refused. It outlasts an outage.
pub async fn run(admin: &Admin, interval: Duration, json: bool) -> Result<()> {
    let (mut status, mut read_at) = (admin.status().await?, SystemTime::now());
    let mut failure = None;
    loop {
        let (every, time) = (
            interval.as_secs(),
            humantime::format_rfc3339_seconds(read_at),
        );
        let mut heading = format!("As of {time}, every {}\n", show_seconds(every));
        heading.extend(failure.iter().map(|why| format!("{why}\n")));
        let frame = format!("{heading}\n{}", tables(&status).join("\n"));
        let text = match (Screen::of_output().filter(|_| !json), &failure) {
            (Some(screen), _) => screen.redraw(&frame),
            (None, Some(why)) => {
                terminal::note(why);
                String::new()
            }
            (None, None) if json => terminal::plain_json(&serde_json::to_string(&status)?) + "\n",
            (None, None) => frame.lines().chain([""]).map(|l| plain(l) + "\n").collect(),
        };
        if !terminal::write(&text)? {
            return Ok(());
        }
        tokio::time::sleep(interval).await;
        match admin.status().await {
            Ok(new) => (status, read_at, failure) = (new, SystemTime::now(), None),
            Err(refusal) if refusal.kind == FailureKind::DENIED => return Err(refusal.into()),
            Err(why) => failure = Some(format!("Trying again: {why}")),
        }
    }
}

/// A terminal's size, in characters.
struct Screen {
    rows: usize,
    columns: usize,
}

impl Screen {
    /// That of standard output, if it is a terminal that can be redrawn.
    fn of_output() -> Option<Self> {
        let mut size = libc::winsize {
            ws_row: 0,
            ws_col: 0,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // SAFETY: this request writes one `winsize`, and nothing if it fails.
        unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
        let (rows, columns) = (size.ws_row.into(), size.ws_col.into());
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        (rows > 1 && columns > 0 && !is_dumb).then_some(Self { rows, columns })
    }

    /// What replaces the screen's text with as much of `frame` as fits above the cursor's row.
    fn redraw(&self, frame: &str) -> String {
        let mut lines: Vec<_> = frame.lines().map(plain).collect();
        if lines.len() >= self.rows {
            let hidden = lines.drain(self.rows - 2..).count();
            lines.push(format!("({hidden} more lines)"));
        }
        let draw = |line: &String| {
            let start: String = line.chars().take(self.columns).collect();
            format!("{CLEAR_LINE}{start}\n")
        };
        let lines: String = lines.iter().map(draw).collect();
        format!("{HOME}{lines}{CLEAR_BELOW}")
    }
}

#[test]
fn a_frame_never_scrolls_wraps_or_steers_the_screen() {
    let (rows, columns) = (4, 14);
    let drawn = |frame| {
        Screen { rows, columns }
            .redraw(frame)
            .replace(CLEAR_LINE, "")
    };
    assert_eq!(drawn("a\nb\nc"), "\x1b[Ha\nb\nc\n\x1b[J");
    assert_eq!(
        drawn("é234567890123456\n\x1b[2J\nc\nd"),
        "\x1b[Hé2345678901234\n\\u{1b}[2J\n(2 more lines)\n\x1b[J"
    );
}
