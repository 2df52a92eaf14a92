//! Holds one request to the request rules, and takes hosted tools out of it. It reads a body only where it must.

use hyper::body::Body;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::{HeaderMap, Method, Request, StatusCode};
use memchr::memmem;
use percent_encoding::percent_decode;

use super::channel::tell;
use super::graphql;
use super::hosted::{self, Unfit};
use super::subjects::{Doubt, UNCLEAR};
use super::upload::Upload;
use crate::events::Traffic;
use crate::plan::network::{Asked, HostedTools, Mutations, Network, Readings, Refusal, Target};

const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const METHOD_PARAMETERS: [&str; 4] = ["_method", ".method", "$httpmethod", "x-http-method-override"];
const PLACE_HEADERS: [&str; 5] = ["x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-host", "x-host"];
/// A larger one is an upload, and is watched as it passes.
const MAX_FORM_BYTES: u64 = 1 << 20;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Denial {
    pub status: StatusCode,
    pub refusal: Refusal,
    /// The request rule that would allow it.
    pub rule: Option<String>,
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self { status: StatusCode::FORBIDDEN, refusal, rule: None }
    }
}

impl From<&str> for Denial {
    fn from(reason: &str) -> Self {
        Refusal::plain(reason.into()).into()
    }
}

/// `ends` are where the request is sent, and each host that it says it is for. Returns what only the server can settle.
pub async fn inspect(rules: &Network, ends: &[Target], request: &mut Request<Upload>) -> Result<Vec<Doubt>, Denial> {
    let mut doubts = Vec::new();
    for end in ends.iter().filter(|end| rules.has_rules_for(end)) {
        check_head(rules, end, request)?;
        check_form(rules, end, request).await?;
        if let Some(mutations) = rules.mutations(end, request.uri().path()) {
            doubts.extend(check_graphql(&mutations, request).await?);
        }
    }
    if let Some(tools) = rules.hosted_tools.as_ref().filter(|_| ends.iter().any(|end| rules.strips_tools_for(end))) {
        strip_tools(tools, request).await?;
    }
    Ok(doubts)
}

fn admit(rules: &Network, end: &Target, method: &str, request: &Request<Upload>) -> Result<(), Denial> {
    let asked = Asked { method, path: request.uri().path(), is_upgrade: request.headers().contains_key(UPGRADE) };
    let deny = |refusal: Refusal| Denial { rule: refusal.fix.as_ref().and_then(|_| asked.rule(end)), ..refusal.into() };
    rules.admit_request(end, &asked).map(drop).map_err(deny)
}

/// The request must pass as each method that a server could take it for.
fn check_head(rules: &Network, end: &Target, request: &Request<Upload>) -> Result<(), Denial> {
    let headers = request.headers();
    admit(rules, end, request.method().as_str(), request)?;
    if named(headers, &PLACE_HEADERS).next().is_some() {
        return Err("one of its headers names another URL or host".into());
    } else if headers.get_all(UPGRADE).iter().any(|offer| !offer.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Err("it asks for a protocol that cannot be read".into());
    }
    let in_headers =
        named(headers, &METHOD_HEADERS).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let carries_data = [Method::GET, Method::HEAD].contains(request.method()) && !request.body().is_end_stream();
    let others = in_headers.chain(overrides(request.uri().query().unwrap_or_default().as_bytes()));
    others.chain(carries_data.then(|| "POST".into())).try_for_each(|it| admit_override(rules, end, &it, request))
}

fn admit_override(rules: &Network, end: &Target, method: &str, request: &Request<Upload>) -> Result<(), Denial> {
    if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return Err("it overrides its method with something that cannot be read".into());
    }
    admit(rules, end, method, request)
}

/// Web frameworks take a POST's method from a field of its form.
async fn check_form(rules: &Network, end: &Target, request: &mut Request<Upload>) -> Result<(), Denial> {
    let kinds = request.headers().get_all(CONTENT_TYPE).iter().map(|it| it.as_bytes().to_ascii_lowercase());
    let kinds = kinds.collect::<Vec<_>>().concat();
    let is = |kind: &str| memmem::find(&kinds, kind.as_bytes()).is_some();
    let is_form = request.method() == Method::POST && (kinds.is_empty() || is("form-urlencoded") || is("multipart/"));
    if !is_form || ["PUT", "PATCH", "DELETE"].iter().all(|method| admit(rules, end, method, request).is_ok()) {
        return Ok(());
    }
    let is_multipart = is("multipart/");
    if request.body().size_hint().lower() > MAX_FORM_BYTES && !request.headers().contains_key(CONTENT_ENCODING) {
        request.body_mut().cut_off_at(if is_multipart { has_method_part } else { has_method_field });
        return Ok(());
    }
    let body = Upload::read(request).await?;
    if is_multipart && has_method_part(&body) {
        return Err("its form overrides its method".into());
    }
    overrides(&body).try_for_each(|method| admit_override(rules, end, &method, request))
}

fn has_method_part(bytes: &[u8]) -> bool {
    ["=\"_method\"", "name=_method", "='_method'"].iter().any(|text| memmem::find(bytes, text.as_bytes()).is_some())
}

fn has_method_field(bytes: &[u8]) -> bool {
    let decoded = std::borrow::Cow::from(percent_decode(bytes));
    METHOD_PARAMETERS.iter().any(|name| memmem::find(&decoded, format!("{name}=").as_bytes()).is_some())
}

async fn check_graphql(mutations: &Mutations<'_>, request: &mut Request<Upload>) -> Result<Option<Doubt>, Denial> {
    if request.headers().contains_key(UPGRADE) {
        return Err("the GraphQL in a WebSocket cannot be read".into());
    }
    let query = request.uri().query().unwrap_or_default().to_owned();
    if query.contains(';') {
        return Err("servers differ in how they read a ; in its query".into());
    }
    let mut found = graphql::in_url(parameters(query.as_bytes()))?;
    let body = Upload::read(request).await?;
    let bare = HeaderValue::from_static("application/graphql");
    let is_bare = |kind: &HeaderValue| kind.as_bytes().split(|&byte| byte == b';').next() == Some(bare.as_bytes());
    if body.is_empty() && parameters(query.as_bytes()).all(|(name, _)| name != "query") {
        return Err("it holds no GraphQL query, so it may name a stored one".into());
    } else if !body.is_empty() {
        // The server must not read it as anything else.
        let (names, kind) = match request.headers().get(CONTENT_TYPE).is_some_and(is_bare) {
            true => (graphql::in_document(str::from_utf8(&body).map_err(|_| "its body is not UTF-8")?)?, bare),
            false => (graphql::in_json(&body)?, JSON),
        };
        found.extend(names);
        request.headers_mut().insert(CONTENT_TYPE, kind);
    }
    found.iter().try_for_each(|name| mutations.admit(name))?;
    let held = Vec::from_iter(found.iter().filter(|name| mutations.subjects(name).is_some()));
    let Some(subjects) = held.first().and_then(|name| mutations.subjects(name)) else { return Ok(None) };
    // A URL can hold variables too.
    let (doubt, body) = Doubt::of(subjects, &held, &body).filter(|_| query.is_empty()).ok_or(UNCLEAR)?;
    request.headers_mut().insert(CONTENT_TYPE, JSON);
    Upload::replace(request, body);
    Ok(Some(doubt))
}

async fn strip_tools(tools: &HostedTools, request: &mut Request<Upload>) -> Result<(), Denial> {
    let refuse = |why: &str| Denial::from(&*format!("{why}, and hosted tools are off ({})", tools.origin));
    // A longer one would not fit in an event.
    let short = |name: String| String::from_iter(name.chars().take(100));
    let needs = |name: String| {
        let name = short(name);
        let denial = refuse(&format!("it needs the provider's {name}"));
        tell(Traffic::HostedTool { name });
        denial
    };
    let path = Readings::of(request.uri().path());
    let is_field = |name: &str| tools.shapes.parameters.iter().any(|part| name.to_ascii_lowercase().contains(part));
    if path.is_unclear() || parameters(request.uri().query().unwrap_or_default().as_bytes()).any(|it| is_field(&it.0)) {
        return Err(refuse("servers differ in how they read its URL"));
    } else if let Some(own) = tools.shapes.paths.iter().find(|own| path.may_match(&Readings::of(own))) {
        return Err(needs(own.replace("/**", "")));
    } else if request.headers().contains_key(UPGRADE) {
        // On this status a client falls back to plain requests.
        return Err(Denial { status: StatusCode::UPGRADE_REQUIRED, ..refuse("a WebSocket cannot be read") });
    }
    let body = Upload::read(request).await.map_err(refuse)?;
    if body.is_empty() {
        return Ok(());
    }
    let (body, removed) = hosted::strip(&tools.shapes, &body).map_err(|unfit| match unfit {
        Unfit::Unreadable => refuse("its body is not JSON that can be read"),
        Unfit::Needs(name) => needs(name),
    })?;
    removed.into_iter().for_each(|name| tell(Traffic::HostedTool { name: short(name) }));
    request.headers_mut().insert(CONTENT_TYPE, JSON);
    Upload::replace(request, body.into());
    Ok(())
}

/// Some servers take `_` in a header's name for `-`.
fn named<'a>(headers: &'a HeaderMap, names: &'a [&str]) -> impl Iterator<Item = &'a HeaderValue> {
    headers.iter().filter(|(name, _)| names.contains(&&*name.as_str().replace(['_', '.'], "-"))).map(|(_, value)| value)
}

fn overrides(form: &[u8]) -> impl Iterator<Item = String> {
    let is_override = |name: &str| METHOD_PARAMETERS.iter().any(|known| name.trim().eq_ignore_ascii_case(known));
    parameters(form).filter(move |(name, _)| is_override(name)).map(|(_, method)| method)
}

fn parameters(form: &[u8]) -> impl Iterator<Item = (String, String)> {
    let decoded = |text: &[u8]| {
        let spaced: Vec<_> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        percent_decode(&spaced).decode_utf8_lossy().into_owned()
    };
    form.split(|byte| b"&;".contains(byte)).filter(|pair| !pair.is_empty()).map(move |pair| {
        let mut sides = pair.splitn(2, |&byte| byte == b'=').map(decoded);
        (sides.next().unwrap_or_default(), sides.next().unwrap_or_default())
    })
}
