//! Draws a [`Page`](super::page::Page) in a terminal or as HTML.

mod chart;
mod geometry;
pub mod html;
pub mod terminal;
mod timeline;
