"""An order that is paid for, reserved and shipped by three services, or else undone."""
