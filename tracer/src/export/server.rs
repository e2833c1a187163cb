//! HTTP, on a thread of its own and with a bound on all that a client can hold.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    ALLOW, AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::token;

/// One more closes the oldest, so that idle connections can't keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For the request and the answer together. It is Prometheus's own default.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// What is served.
pub trait Served: Clone + Send + Sync + 'static {
    fn page(&self) -> Bytes;
    fn is_sampling(&self) -> bool;
}

/// The file with the token, if `/metrics` asks for one.
type Token = Option<Arc<Path>>;

pub fn start(listener: net::TcpListener, exporter: impl Served, token: Token) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let thread = thread::Builder::new().name("tracer-http".into());
    thread
        .spawn(move || runtime.block_on(accept(listener, exporter, token)))
        .map(drop)
}

async fn accept(listener: TcpListener, exporter: impl Served, token: Token) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors or memory have run out, and may come back.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if let Some(oldest) = (connections.len() == MAX_CONNECTIONS)
            .then(|| connections.pop_front())
            .flatten()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(stream, exporter.clone(), token.clone())));
        // A request that has already arrived is answered before later connections can close it.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, exporter: impl Served, token: Token) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(
            &request,
            &exporter,
            token.as_deref(),
        )))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        // Otherwise each connection would copy the page.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    // A client's failures are its own.
    let _ = tokio::time::timeout(TIME_LIMIT, connection).await;
}

fn answer(
    request: &Request<Incoming>,
    exporter: &impl Served,
    token: Option<&Path>,
) -> Response<Full<Bytes>> {
    let header = request.headers().get(AUTHORIZATION);
    let admits = |path| header.is_some_and(|header| token::admits(path, header.as_bytes()));
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
        }
        "/metrics" if token.is_none_or(admits) => (StatusCode::OK, exporter.page()),
        "/metrics" => (
            StatusCode::UNAUTHORIZED,
            "give the bearer token that is in the file of --metrics-token\n".into(),
        ),
        "/healthz" if exporter.is_sampling() => (StatusCode::OK, "ok\n".into()),
        "/healthz" => (
            StatusCode::SERVICE_UNAVAILABLE,
            "sampling has stalled\n".into(),
        ),
        _ => (
            StatusCode::NOT_FOUND,
            "there are /metrics and /healthz\n".into(),
        ),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (ALLOW, "GET, HEAD"),
    ];
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
    let headers = headers.into_iter().chain(challenge);
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
