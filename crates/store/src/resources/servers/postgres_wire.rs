//! Just enough of PostgreSQL's protocol for simple queries, over a socket whose two ends we know.

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::endpoint::Connection;
use super::{Engine, Login, settings};

pub type Row = Vec<Option<String>>;

pub struct Session {
    pub connection: Connection,
    input: BytesMut,
}

impl Session {
    pub fn open(login: &Login, database: &str) -> Result<Self> {
        let mut session = Self {
            connection: login.endpoint.connect(Engine::Postgres)?,
            input: BytesMut::new(),
        };
        let parameters = [
            ("user", &*login.user),
            ("database", database),
            ("application_name", "reprieve"),
            ("client_encoding", "UTF8"),
        ];
        session.send(|out| frontend::startup_message(parameters, out))?;
        session.authenticate(login)?;
        Ok(session)
    }

    fn send(&mut self, message: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        message(&mut out)?;
        Ok(self.connection.stream.write_all(&out)?)
    }

    fn receive(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.input)? {
                return Ok(message);
            }
            let mut buffer = [0; 8192];
            let count = self.connection.stream.read(&mut buffer)?;
            ensure!(count > 0, "the server has closed the connection");
            self.input.extend_from_slice(&buffer[..count]);
        }
    }

    fn authenticate(&mut self, login: &Login) -> Result<()> {
        let password = || {
            settings::password_of(login).with_context(|| {
                format!(
                    "no password for {} is in the project's settings, `PGPASSWORD` or `~/.pgpass`",
                    login.user
                )
            })
        };
        let mut scram = None;
        loop {
            match (self.receive()?, &mut scram) {
                (Message::AuthenticationCleartextPassword, _) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?;
                }
                (Message::AuthenticationMd5Password(body), _) => {
                    let hash = md5_hash(login.user.as_bytes(), password()?.as_bytes(), body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (Message::AuthenticationSasl(_), _) => {
                    let exchange = scram.insert(sasl::ScramSha256::new(
                        password()?.as_bytes(),
                        sasl::ChannelBinding::unsupported(),
                    ));
                    self.send(|out| {
                        frontend::sasl_initial_response(
                            sasl::SCRAM_SHA_256,
                            exchange.message(),
                            out,
                        )
                    })?;
                }
                (Message::AuthenticationSaslContinue(body), Some(exchange)) => {
                    exchange.update(body.data())?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out))?;
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data())?
                }
                (Message::ErrorResponse(body), _) => bail!(complaint(body.fields())?),
                (Message::ReadyForQuery(_), _) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Several statements in one text are one transaction.
    pub fn query(&mut self, text: &str) -> Result<Vec<Row>> {
        self.send(|out| frontend::query(text, out))?;
        let mut rows = Ok(Vec::new());
        loop {
            match (self.receive()?, &mut rows) {
                (Message::DataRow(body), Ok(rows)) => {
                    let value = |range: Option<_>| {
                        Ok(range.map(|range: std::ops::Range<usize>| {
                            String::from_utf8_lossy(&body.buffer()[range]).into_owned()
                        }))
                    };
                    rows.push(body.ranges().map(value).collect()?);
                }
                (Message::ErrorResponse(body), _) => {
                    rows = Err(anyhow::anyhow!(complaint(body.fields())?))
                }
                (Message::ReadyForQuery(_), _) => return rows,
                _ => {}
            }
        }
    }

    /// The first value of each row, where that is not null.
    pub fn column(&mut self, text: &str) -> Result<Vec<String>> {
        Ok(self
            .query(text)?
            .into_iter()
            .filter_map(|row| row.into_iter().next()?)
            .collect())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Without it the server only logs that we are gone.
        let _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

fn complaint(mut fields: postgres_protocol::message::backend::ErrorFields) -> Result<String> {
    let message = fields.find(|field| Ok(field.type_() == b'M'))?;
    Ok(message.map_or("the server refuses".into(), |field| {
        String::from_utf8_lossy(field.value_bytes()).into()
    }))
}
