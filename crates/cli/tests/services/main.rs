//! Integration tests that run the services, mostly as processes against real servers such as NATS
//! and Mosquitto.

mod access;
mod all_in_one;
mod certificates;
mod chart;
mod conformance;
mod delivery;
mod deployment;
mod doctor;
mod edits;
mod faults;
mod files;
mod forecasts;
mod formats;
mod harness;
mod health;
mod ingest;
mod limits;
mod losses;
mod maintenance;
mod mqtt;
mod nats;
mod operation;
mod replay;
mod simulation;
mod telemetry;
mod time;
mod tuning;
mod tutorial;
mod webhook;
mod why;
