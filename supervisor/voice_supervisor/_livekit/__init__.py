"""Every use that the runtime makes of LiveKit's private members.

Wrapping LiveKit's models faithfully takes more than its public API. Keeping those uses in one
package means that a new LiveKit release has to be checked against this package alone. `probe` lists
the members and looks for them at start-up. The private members of a vendor's plugin are not here,
but in that vendor's profile.
"""
