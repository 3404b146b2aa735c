//! How two roles prove themselves to each other without sending the stack's token.
//!
//! The caller logs in as [`INTERNAL_USER`], with a random challenge for a password. The other accepts with a challenge
//! of its own and its proof, and the caller sends its proof. Both proofs cover the name of the process called: a
//! restarted pod's old address may pass to another, and rows sent to the wrong shard would be taken for repeats.

use std::io::{self, ErrorKind};

use aws_lc_rs::hmac;
use tickstack_kdb::ipc::login;
use tickstack_spec::INTERNAL_USER;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::transport::{Io, Security, Transport};

type Challenge = [u8; 16];
const PROOF_BYTES: usize = 32;

struct Exchange<'a> {
    key: hmac::Key,
    called: &'a str,
    challenges: [Challenge; 2],
    security: Security,
}

impl<'a> Exchange<'a> {
    fn new(token: &str, called: &'a str, challenges: [Challenge; 2], security: Security) -> Exchange<'a> {
        Exchange { key: hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), called, challenges, security }
    }

    fn statement(&self, side: u8) -> Vec<u8> {
        let session = if let Security::Mutual(secret) = self.security { secret } else { [0; 32] };
        [&[side], self.challenges.as_flattened(), &session, self.called.as_bytes()].concat()
    }

    fn proof(&self, side: u8) -> hmac::Tag {
        hmac::sign(&self.key, &self.statement(side))
    }

    async fn expect(&self, side: u8, io: &mut dyn Io) -> io::Result<()> {
        let mut proof = [0; PROOF_BYTES];
        io.read_exact(&mut proof).await?;
        hmac::verify(&self.key, &self.statement(side), &proof)
            .map_err(|_| refusal("it is another process, or has another stack's token"))
    }
}

const CALLER: u8 = 1;
const CALLED: u8 = 2;

pub(crate) async fn call(transport: &mut Transport, token: &str, called: &str) -> io::Result<()> {
    call_as(INTERNAL_USER, transport, token, called).await
}

pub(crate) async fn call_as(user: &str, transport: &mut Transport, token: &str, called: &str) -> io::Result<()> {
    let (own, mut accepted, io) = (challenge()?, [0; 1 + size_of::<Challenge>()], &mut *transport.io);
    send(io, &login::request(user, &hex::encode(own))).await?;
    // No proof has been offered yet, so this is no verdict on one: most often the process has just died.
    io.read_exact(&mut accepted).await.map_err(|_| refusal("it closed the connection during the login"))?;
    let [_, other @ ..] = accepted;
    let exchange = Exchange::new(token, called, [own, other], transport.security);
    exchange.expect(CALLED, io).await?;
    send(io, exchange.proof(CALLER).as_ref()).await
}

/// Goes on from the caller's login.
pub(crate) async fn answer(transport: &mut Transport, token: &str, own_name: &str, password: &[u8]) -> io::Result<()> {
    let (own, mut other, io) = (challenge()?, Challenge::default(), &mut *transport.io);
    hex::decode_to_slice(password, &mut other).map_err(|_| refusal("only the roles may log in under that name"))?;
    let exchange = Exchange::new(token, own_name, [other, own], transport.security);
    send(io, &[&[login::CAPABILITY], &own[..], exchange.proof(CALLED).as_ref()].concat()).await?;
    exchange.expect(CALLER, io).await
}

async fn send(io: &mut dyn Io, bytes: &[u8]) -> io::Result<()> {
    io.write_all(bytes).await?;
    io.flush().await
}

fn challenge() -> io::Result<Challenge> {
    let mut challenge = Challenge::default();
    getrandom::fill(&mut challenge).map_err(io::Error::other)?;
    Ok(challenge)
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each side is satisfied. A side is a token, the name of the process called, and its view of the session.
    async fn outcome(caller: (&str, &str, Security), called: (&str, &str, Security)) -> (bool, bool) {
        let (near, far) = tokio::io::duplex(1024);
        let calling =
            async { call(&mut Transport { io: Box::new(near), security: caller.2 }, caller.0, caller.1).await };
        let answering = async {
            let mut transport = Transport { io: Box::new(far), security: called.2 };
            let sent = crate::admission::read_login(&mut *transport.io).await?;
            anyhow::Ok(answer(&mut transport, called.0, called.1, login::Login::parse(&sent).password).await?)
        };
        let (calling, answering) = tokio::join!(calling, answering);
        (calling.is_ok(), answering.is_ok())
    }

    #[tokio::test]
    async fn both_sides_need_the_token_the_name_and_the_session() {
        let own @ (token, name, session) = ("token", "tickerplant-0", Security::Mutual([1; 32]));
        assert_eq!(outcome(own, own).await, (true, true));
        for other in
            [("other", name, session), (token, "tickerplant-1", session), (token, name, Security::Mutual([2; 32]))]
        {
            assert_eq!(outcome(own, other).await, (false, false));
        }
    }

    #[tokio::test]
    async fn a_process_that_dies_during_a_login_is_not_said_to_refuse_it() {
        let (near, mut far) = tokio::io::duplex(1024);
        let mut transport = Transport { io: Box::new(near), security: Security::Mutual([1; 32]) };
        let dying = async move { crate::admission::read_login(&mut far).await.map(drop) };
        let (called, _) = tokio::join!(call(&mut transport, "token", "rdb-0-0"), dying);
        assert_eq!(called.unwrap_err().to_string(), "it closed the connection during the login");
    }
}
