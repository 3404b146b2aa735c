//! The parts of the benchmark in which Python's own microseconds would count: a bare relay, and two timed clients.
//!
//! `probe.py` builds this with plain `rustc`. It makes the connections, and hands them over as standard input and
//! output. Times go to a file, as little-endian 64-bit nanoseconds.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, thread};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const BUFFER_BYTES: usize = 1 << 20;

fn main() -> Result<()> {
    let (input, output) = (socket(io::stdin())?, socket(io::stdout())?);
    let words: Vec<String> = env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["relay"] => relay(input, output, None),
        ["relay", log] => relay(input, output, Some(File::create(log)?)),
        ["pace", times, frames, rate, mark] => {
            save(times, &pace(input, output, &fs::read(frames)?, rate.parse()?, mark.parse()?)?)
        }
        ["call", times, request, reply, count] => {
            save(times, &call(input, output, &fs::read(request)?, &fs::read(reply)?, count.parse()?)?)
        }
        _ => Err("usage: relay [LOG] | pace TIMES FRAMES RATE MARK | call TIMES REQUEST REPLY COUNT".into()),
    }
}

fn socket(handed: impl AsFd) -> io::Result<TcpStream> {
    let socket = TcpStream::from(handed.as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn save(path: &str, times: &[Duration]) -> Result<()> {
    Ok(fs::write(path, times.iter().flat_map(|time| (time.as_nanos() as u64).to_le_bytes()).collect::<Vec<_>>())?)
}

/// Parses nothing, and syncs only at the end.
fn relay(mut input: TcpStream, mut output: TcpStream, log: Option<File>) -> Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = input.read(&mut buffer)? {
        if let Some(mut log) = log.as_ref() {
            log.write_all(&buffer[..count])?;
        }
        output.write_all(&buffer[..count])?;
    }
    Ok(log.map_or(Ok(()), |log| log.sync_all())?)
}

/// Sends kdb+ `frames` of one row each, `rate` a second, and gives the time that each row took to reach `subscriber`.
fn pace(subscriber: TcpStream, mut feed: TcpStream, mut frames: &[u8], rate: u32, mark: u32) -> Result<Vec<Duration>> {
    let mut messages = Vec::new();
    while let [_, _, _, _, a, b, c, d, ..] = *frames {
        messages.push(frames.split_off(..u32::from_le_bytes([a, b, c, d]) as usize).ok_or("a frame is cut short")?);
    }
    let count = messages.len();
    let receiver = thread::spawn(move || arrivals(subscriber, count, mark));
    let (start, mut sent) = (Instant::now(), Vec::with_capacity(count));
    for (number, message) in (1..).zip(messages) {
        // Spinning would take a core from what is measured.
        thread::sleep((start + Duration::from_secs(number) / rate).saturating_duration_since(Instant::now()));
        // Timing from when it was due would add the timer's lateness to both sides of a ratio.
        sent.push(Instant::now());
        feed.write_all(message)?;
    }
    let arrived = receiver.join().map_err(|_| "the subscriber panicked")??;
    Ok(arrived.iter().zip(sent).map(|(arrived, sent)| *arrived - sent).collect())
}

/// Each row has a long with `mark` in its high half and the row's number in its low. Looking for those finds the rows
/// in a feed's messages and in a tickerplant's alike.
fn arrivals(mut subscriber: TcpStream, count: usize, mark: u32) -> Result<Vec<Instant>> {
    let (mut buffer, mut arrived, mut latest_long) = (vec![0; BUFFER_BYTES], Vec::with_capacity(count), 0u64);
    while arrived.len() < count {
        let length = subscriber.read(&mut buffer)?;
        let now = Instant::now();
        if length == 0 {
            return Err(format!("the subscription ended after {} rows", arrived.len()).into());
        }
        for &byte in &buffer[..length] {
            latest_long = latest_long >> 8 | u64::from(byte) << 56;
            if latest_long >> 32 == u64::from(mark) {
                let number = latest_long as u32 as usize;
                if number != arrived.len() {
                    return Err(format!("row {number} came in place of row {}", arrived.len()).into());
                }
                arrived.push(now);
            }
        }
    }
    Ok(arrived)
}

/// Times `count` round trips, each of which must bring `reply`.
fn call(
    mut input: TcpStream,
    mut output: TcpStream,
    request: &[u8],
    reply: &[u8],
    count: usize,
) -> Result<Vec<Duration>> {
    let mut buffer = vec![0; reply.len()];
    let round_trip = |_| {
        let (start, mut received) = (Instant::now(), 0);
        output.write_all(request)?;
        while received < reply.len() {
            let length = input.read(&mut buffer[received..])?;
            received += length;
            if length == 0 || buffer[..received] != reply[..received] {
                return Err(format!("a wrong reply: {}", buffer[..received].escape_ascii()).into());
            }
        }
        Ok(start.elapsed())
    };
    (0..count).map(round_trip).collect()
}
