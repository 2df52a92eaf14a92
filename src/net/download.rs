//! A reply's body, whose trailers may repeat a secret as its headers may.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::swap::{self, Swap};

pub struct Download {
    pub body: Incoming,
    pub swapped: Vec<Swap>,
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context).map_ok(|mut frame| {
            frame.trailers_mut().into_iter().for_each(|trailers| swap::undo_in(&self.swapped, trailers));
            frame
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
