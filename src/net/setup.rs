//! What the gateway needs besides its rules. The supervisor gathers it before the sandbox exists.

use serde::{Deserialize, Serialize};

use super::broker::Broker;
use super::dial::Dialer;
use super::trust::Roots;
use crate::error::Result;
use crate::plan::network::{OwnLoopback, Proxy};
use crate::plan::{Plan, Staged};

#[derive(Default, Serialize, Deserialize)]
pub struct Setup {
    pub dialer: Dialer,
    pub broker: Option<Broker>,
    /// For hints. Unset if the run is not listed.
    pub update_command: Option<String>,
    /// Set if the mediator hands the connections over.
    pub loopback: Option<OwnLoopback>,
}

impl Setup {
    /// Also stages the placeholders, and the certificates that programs inside must trust.
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Self> {
        let network = &plan.network;
        let roots = Roots::read(&network.trust)?;
        let broker = network.ends_tls().then(|| Broker::prepare(plan, staged)).transpose()?;
        if network.adds_trust() {
            roots.stage(broker.as_ref().map(|broker| &broker.authority.certificate), &network.trust, staged)?;
        }
        let credentials = network.upstream.http.iter().chain(&network.upstream.https).filter_map(|proxy| {
            let (_, credentials) =
                Proxy::parse(&proxy.variable, &std::env::var_os(&proxy.variable)?.to_string_lossy())?;
            Some((proxy.variable.clone(), credentials?))
        });
        Ok(Self { dialer: Dialer { roots, credentials: credentials.collect() }, broker, ..Self::default() })
    }
}
