//! Policy files, flags and other tools' formats.
