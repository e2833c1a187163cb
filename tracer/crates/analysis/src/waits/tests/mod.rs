mod network;
mod requests;
mod resources;
mod runtimes;
mod script;
mod simulation;
mod slow;
mod verdicts;
