//! A blocking client.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::{
    DecodeError, FrameError, HEADER_BYTES, Header, MAX_FRAME_BYTES, MessageKind, decode, login, put_frame, put_message,
};
use crate::Value;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Io(io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server refused the login")]
    Refused,
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// The server answered with an error. The connection is still good.
    #[error("{0}")]
    Signal(String),
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { ClientError::Closed } else { ClientError::Io(error) }
    }
}

pub struct Client {
    socket: BufReader<TcpStream>,
    /// Async messages that arrived ahead of a response.
    early: VecDeque<Value>,
}

impl Client {
    pub fn connect(address: impl ToSocketAddrs, user: &str, password: &str) -> Result<Client, ClientError> {
        let mut socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LOGIN_TIMEOUT))?;
        socket.write_all(&login::request(user, password))?;
        if socket.read(&mut [0])? == 0 {
            return Err(ClientError::Refused);
        }
        socket.set_read_timeout(None)?;
        Ok(Client { socket: BufReader::with_capacity(1 << 16, socket), early: VecDeque::new() })
    }

    /// For timeouts, and for writing frames that are already encoded.
    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    pub fn send(&mut self, message: &Value) -> Result<(), ClientError> {
        self.write(|out| put_message(out, MessageKind::Async, message))
    }

    /// Sends a value that is already serialised, such as a log's message.
    pub fn send_encoded(&mut self, kind: MessageKind, body: &[u8]) -> Result<(), ClientError> {
        self.write(|out| put_frame(out, kind, |out| out.extend_from_slice(body)))
    }

    pub fn call(&mut self, request: &Value) -> Result<Value, ClientError> {
        self.write(|out| put_message(out, MessageKind::Sync, request))?;
        self.response()
    }

    pub fn query(&mut self, text: impl AsRef<[u8]>) -> Result<Value, ClientError> {
        self.call(&Value::string(text))
    }

    /// Waits for the answer to the oldest sync message that has none yet.
    pub fn response(&mut self) -> Result<Value, ClientError> {
        loop {
            match self.read()? {
                (MessageKind::Response, value) => return Ok(value),
                (_, value) => self.early.push_back(value),
            }
        }
    }

    /// Waits for the next message that the server pushes.
    pub fn receive(&mut self) -> Result<Value, ClientError> {
        self.early.pop_front().map_or_else(|| Ok(self.read()?.1), Ok)
    }

    fn write(&mut self, put: impl FnOnce(&mut Vec<u8>) -> Result<(), FrameError>) -> Result<(), ClientError> {
        let mut frame = Vec::new();
        put(&mut frame)?;
        Ok(self.socket.get_mut().write_all(&frame)?)
    }

    fn read(&mut self) -> Result<(MessageKind, Value), ClientError> {
        let mut header = [0; HEADER_BYTES];
        self.socket.read_exact(&mut header)?;
        let header = Header::parse(header)?;
        let (mut sent, len) = (Vec::new(), header.len - HEADER_BYTES);
        if (&mut self.socket).take(len as u64).read_to_end(&mut sent)? < len {
            return Err(ClientError::Closed);
        }
        match decode(&header.body(&sent, MAX_FRAME_BYTES)?) {
            Ok(value) => Ok((header.kind, value)),
            Err(DecodeError::Signal(text)) => Err(ClientError::Signal(text)),
            Err(error) => Err(FrameError::from(error).into()),
        }
    }
}
