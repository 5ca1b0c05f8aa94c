//! The settings of events, webhooks and metrics.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;

use super::{Sources, parse, table};

#[derive(Debug, Clone)]
pub struct EventSettings {
    /// Absent when `/metrics` is on the API's port.
    pub metrics_listen: Option<SocketAddr>,
    /// What webhooks may reach although it is not public.
    pub webhook_allow: Vec<IpNet>,
    /// `None` is for ever.
    pub retention: Option<Duration>,
    /// Likewise.
    pub timeline_retention: Option<Duration>,
}

impl Sources {
    pub(super) fn events(&self) -> anyhow::Result<EventSettings> {
        Ok(EventSettings {
            metrics_listen: self.get(table::METRICS_LISTEN, parse::address)?,
            webhook_allow: self.get(table::WEBHOOK_ALLOW, ranges)?.unwrap_or_default(),
            retention: self.get(table::EVENT_RETENTION, parse::limit)?.flatten(),
            timeline_retention: self.get(table::TIMELINE_RETENTION, parse::limit)?.flatten(),
        })
    }
}

pub(super) fn ranges(text: &str) -> Result<Vec<IpNet>, String> {
    let range = |word: &str| {
        word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            format!("{word:?} is not an address or a range; write a list like 10.1.0.0/16,fd00::/8,10.2.0.7")
        })
    };
    text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_is_a_list_of_ranges_and_addresses() {
        let read: Vec<_> = ranges("10.1.0.0/16, ::1,").unwrap().iter().map(IpNet::to_string).collect();
        assert_eq!(read, ["10.1.0.0/16", "::1/128"]);
        assert!(ranges("10.0.0.0/33").is_err() && ranges("hooks.example").is_err());
    }
}
