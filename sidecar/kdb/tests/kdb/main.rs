mod columns;
mod files;
mod frames;
mod logs;
mod rewriting;
mod samples;
mod values;

use tickstack_kdb::ipc::{FrameError, HEADER_BYTES, Header};

fn body_of(frame: &[u8], limit: usize) -> Result<Vec<u8>, FrameError> {
    let header = Header::parse(*frame.first_chunk().unwrap())?;
    assert_eq!(header.len, frame.len());
    Ok(header.body(&frame[HEADER_BYTES..], limit)?.into_owned())
}
