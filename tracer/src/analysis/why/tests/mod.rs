mod script;
mod simulation;
mod verdicts;
