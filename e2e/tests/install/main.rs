//! Every way to install, each judged by a move made under exactly the rights and arguments that it ships.

mod chart;
mod examples;
mod harvester;
mod helm;
mod kustomize;
mod olm;
mod operator;
mod subscribe;
mod support;
