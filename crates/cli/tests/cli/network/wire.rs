//! Proxies before listening sites, which count the bytes, and can hold, cut or slow connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use super::sites::{FILE, Sites, until};

pub struct Wire {
    pub bytes: AtomicU64,
    pub connections: AtomicU64,
    /// Nothing passes once this many bytes have.
    hold_at: AtomicU64,
    /// Each direction of a connection breaks after this many bytes, and loses what was under way.
    lifetime: u64,
}

impl Wire {
    pub fn breaking(sites: &Sites, lifetime: u64) -> Arc<Self> {
        Self::install(sites, u64::MAX, lifetime)
    }

    pub fn holding(sites: &Sites, at: u64) -> Arc<Self> {
        Self::install(sites, at, u64::MAX)
    }

    fn install(sites: &Sites, hold_at: u64, lifetime: u64) -> Arc<Self> {
        let wire =
            Arc::new(Self { bytes: 0.into(), connections: 0.into(), hold_at: hold_at.into(), lifetime });
        let federation = sites.federation();
        for target in
            federation.members().iter().chain(federation.server()).filter_map(|site| site.address.clone())
        {
            let (listener, wire) = (TcpListener::bind("127.0.0.1:0").unwrap(), wire.clone());
            let behind = format!("address = \"{}\"\nlisten = \"{target}\"", listener.local_addr().unwrap());
            sites.edit(FILE, &format!("address = \"{target}\""), &behind);
            spawn(move || {
                for caller in listener.incoming().flatten() {
                    let Ok(callee) = TcpStream::connect(&target) else { continue };
                    wire.connections.fetch_add(1, Relaxed);
                    wire.carry(caller.try_clone().unwrap(), callee.try_clone().unwrap());
                    wire.carry(callee, caller);
                }
            });
        }
        wire
    }

    fn carry(self: &Arc<Self>, mut from: TcpStream, mut to: TcpStream) {
        let wire = self.clone();
        to.set_nodelay(true).unwrap();
        spawn(move || {
            let (mut buffer, mut carried) = ([0; 1 << 14], 0);
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                until(|| (!wire.is_holding()).then_some(()));
                carried += len as u64;
                if carried > wire.lifetime || to.write_all(&buffer[..len]).is_err() {
                    _ = from.shutdown(Shutdown::Both);
                    break;
                }
                wire.bytes.fetch_add(len as u64, Relaxed);
            }
            _ = to.shutdown(Shutdown::Write);
        });
    }

    fn is_holding(&self) -> bool {
        self.bytes.load(Relaxed) >= self.hold_at.load(Relaxed)
    }

    /// Does something at the moment when the traffic is held, and lets it go on.
    pub fn meanwhile<T>(&self, act: impl FnOnce() -> T) -> T {
        until(|| self.is_holding().then_some(()));
        let done = act();
        self.hold_at.store(u64::MAX, Relaxed);
        done
    }
}

/// The federation file of those who reach the server through [`throttle`].
pub const SLOW_FILE: &str = "f/slow.toml";

/// Offers a way to the server on which each connection carries so many bytes a second, up and down.
pub fn throttle(sites: &Sites, [up, down]: [f64; 2]) {
    let target = sites.federation().server().unwrap().address.clone().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    sites.edit(SLOW_FILE, &target, &listener.local_addr().unwrap().to_string());
    let carry = |mut from: TcpStream, mut to: TcpStream, rate: f64| {
        spawn(move || {
            let (mut buffer, mut free_at) = ([0; 1 << 14], Instant::now());
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                // It may make up for a short delay, which a busy machine causes.
                free_at = free_at.max(Instant::now() - Duration::from_millis(100));
                free_at += Duration::from_secs_f64(len as f64 / rate);
                sleep(free_at - Instant::now());
                if to.write_all(&buffer[..len]).is_err() {
                    break;
                }
            }
            _ = to.shutdown(Shutdown::Write);
        })
    };
    spawn(move || {
        for caller in listener.incoming().flatten() {
            let Ok(callee) = TcpStream::connect(&target) else { continue };
            carry(caller.try_clone().unwrap(), callee.try_clone().unwrap(), up);
            carry(callee, caller, down);
        }
    });
}
