mod sandbox;
mod terminal;
