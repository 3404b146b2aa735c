mod cases;
mod console;
