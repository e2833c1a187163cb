mod network;
mod requests;
mod resources;
mod script;
mod simulation;
mod slow;
mod verdicts;
