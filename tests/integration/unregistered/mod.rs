mod back_off;
mod companion;
mod evidence;
mod hitches;
mod policies;
mod rivals;
