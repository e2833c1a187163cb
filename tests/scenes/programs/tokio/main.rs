//! A tokio server. Its argument chooses what each request does.

use std::io::Result;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

static REQUESTS: AtomicU64 = AtomicU64::new(1);
static IDLE: Mutex<Vec<TcpStream>> = Mutex::new(Vec::new());

async fn call_backend(ms: u32) -> Result<()> {
    let pooled = IDLE.lock().unwrap().pop();
    let mut backend = match pooled {
        Some(backend) => backend,
        None => TcpStream::connect("127.0.0.1:8001").await?,
    };
    let request = format!("GET /{ms} HTTP/1.1\r\n\r\n");
    backend.write_all(request.as_bytes()).await?;
    let _ = backend.read(&mut [0; 256]).await?;
    IDLE.lock().unwrap().push(backend);
    Ok(())
}

async fn check_fraud() -> Result<()> {
    call_backend(300).await
}

async fn flush_metrics() -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        call_backend(0).await?;
    }
}

fn retry_upload() {
    std::thread::sleep(Duration::from_millis(200));
}

async fn handle(mode: &str, n: u64) -> Result<()> {
    match mode {
        "healthy" => call_backend(1).await?,
        "downstream" if n.is_multiple_of(50) => check_fraud().await?,
        "sleep" if n.is_multiple_of(150) => retry_upload(),
        _ => {}
    }
    Ok(())
}

async fn client(mode: String, mut connection: TcpStream) -> Result<()> {
    while connection.read(&mut [0; 1024]).await? > 0 {
        let n = REQUESTS.fetch_add(1, Ordering::Relaxed);
        handle(&mode, n).await?;
        let body = format!("{{\"id\":{n}}}");
        let length = body.len();
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}");
        connection.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    tokio::runtime::Runtime::new()?.block_on(async {
        if mode == "healthy" {
            tokio::spawn(flush_metrics());
        }
        let listener = TcpListener::bind("127.0.0.1:8000").await?;
        loop {
            tokio::spawn(client(mode.clone(), listener.accept().await?.0));
        }
    })
}
