//! kdb+ IPC: the login, frames, compression, and values as bytes.

mod client;
mod compress;
mod decode;
mod encode;
mod endian;
mod frame;
pub mod login;
mod parts;
mod reader;

pub use client::{Client, ClientError, Stream};
pub use compress::{compress, decompress};
pub use decode::decode;
pub use encode::{encode, encode_into, put_list_header, put_name, put_symbol, put_table_header};
pub use frame::{
    FrameError, HEADER_BYTES, Header, MAX_FRAME_BYTES, MessageKind, compress_like_kdb, put_error, put_frame,
    put_message,
};
pub use parts::message_in_parts;
pub use reader::{DecodeError, MAX_DEPTH, Reader, Shape};
