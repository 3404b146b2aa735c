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
    /// Such as an HTTP server, whose reply is no capability.
    #[error("the server does not speak kdb+ IPC")]
    Foreign,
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

/// A socket, or a layer such as TLS over one.
pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    socket: TcpStream,
    stream: BufReader<Box<dyn Stream>>,
    /// Async messages that arrived ahead of a response.
    early: VecDeque<Value>,
}

impl Client {
    pub fn connect(address: impl ToSocketAddrs, user: &str, password: &str) -> Result<Client, ClientError> {
        Client::connect_through(address, user, password, |socket| Ok(Box::new(socket)))
    }

    /// Talks through whatever `layer` puts over the socket.
    pub fn connect_through(
        address: impl ToSocketAddrs,
        user: &str,
        password: &str,
        layer: impl FnOnce(TcpStream) -> io::Result<Box<dyn Stream>>,
    ) -> Result<Client, ClientError> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LOGIN_TIMEOUT))?;
        let stream = BufReader::with_capacity(1 << 16, layer(socket.try_clone()?).map_err(ClientError::Io)?);
        let mut client = Client { socket, stream, early: VecDeque::new() };
        client.send_frames(&login::request(user, password))?;
        let mut capability = [0];
        match client.stream.read_exact(&mut capability).map_err(ClientError::from) {
            Err(ClientError::Closed) => return Err(ClientError::Refused),
            Ok(()) if capability[0] > login::HIGHEST_CAPABILITY => return Err(ClientError::Foreign),
            accepted => accepted?,
        }
        client.socket.set_read_timeout(None)?;
        Ok(client)
    }

    /// For timeouts.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Sends frames that are already encoded.
    pub fn send_frames(&mut self, frames: &[u8]) -> Result<(), ClientError> {
        self.stream.get_mut().write_all(frames)?;
        Ok(self.stream.get_mut().flush()?)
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
        self.send_frames(&frame)
    }

    fn read(&mut self) -> Result<(MessageKind, Value), ClientError> {
        let mut header = [0; HEADER_BYTES];
        self.stream.read_exact(&mut header)?;
        let header = Header::parse(header)?;
        let (mut sent, len) = (Vec::new(), header.len - HEADER_BYTES);
        if (&mut self.stream).take(len as u64).read_to_end(&mut sent)? < len {
            return Err(ClientError::Closed);
        }
        match decode(&header.body(&sent, MAX_FRAME_BYTES)?) {
            Ok(value) => Ok((header.kind, value)),
            Err(DecodeError::Signal(text)) => Err(ClientError::Signal(text)),
            Err(error) => Err(FrameError::from(error).into()),
        }
    }
}
