//! A way to the API server or the gateway that a test can cut, without disturbing the tests beside it.

use std::{fs, net::SocketAddr, path::Path};

use reqwest::Url;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Relay(watch::Sender<bool>);

impl Relay {
    /// Rewrites the kubeconfig, so that whoever reads it from now on goes through the relay.
    pub async fn insert_into(kubeconfig: &Path) -> Self {
        let mut config: Value = serde_json::from_slice(&fs::read(kubeconfig).unwrap()).unwrap();
        let cluster = &mut config["clusters"][0]["cluster"];
        let mut url: Url = cluster["server"].as_str().unwrap().parse().unwrap();
        let server = url.socket_addrs(|| None).unwrap();
        if cluster["tls-server-name"].is_null() {
            cluster["tls-server-name"] = json!(url.host_str());
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))).unwrap();
        cluster["server"] = json!(url.as_str());
        fs::write(kubeconfig, config.to_string()).unwrap();
        Self::between(listener, server)
    }

    pub fn between(listener: TcpListener, server: Vec<SocketAddr>) -> Self {
        let (switch, cut) = watch::channel(false);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (server, mut cut) = (server.clone(), cut.clone());
                tokio::spawn(async move {
                    let carry = async {
                        copy_bidirectional(&mut client, &mut TcpStream::connect(&*server).await?).await
                    };
                    tokio::select! {
                        biased;
                        _ = cut.wait_for(|&cut| cut) => {}
                        _ = carry => {}
                    }
                });
            }
        });
        Self(switch)
    }

    /// Ends every connection, and each new one at once.
    pub fn cut(&self) {
        self.0.send_replace(true);
    }

    pub fn mend(&self) {
        self.0.send_replace(false);
    }
}
