//! The letters after an event's name, such as the `u` of `cycles:u`.

use perf_event_open_sys::bindings::perf_event_attr;

/// Where an event counts. Naming no privilege level means all of them, and likewise for guest and host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Modifiers {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
    guest: bool,
    host: bool,
    not_idle: bool,
    pub pinned: bool,
}

impl Modifiers {
    /// Adds perf's modifier letters. Only `h` and `H` differ by case.
    pub(super) fn with(mut self, letters: &str) -> Result<Modifiers, String> {
        for letter in letters.chars() {
            match letter {
                'u' | 'U' => self.user = true,
                'k' | 'K' => self.kernel = true,
                'h' => self.hypervisor = true,
                'H' => self.host = true,
                'G' | 'g' => self.guest = true,
                'I' | 'i' => self.not_idle = true,
                'D' | 'd' => self.pinned = true,
                // Precision is about where a sample lands, and changes no count.
                'p' | 'P' | ':' => {}
                _ => {
                    return Err(format!(
                        "{letter:?} is not one of the modifiers u, k, h, G, H, I, D and p"
                    ));
                }
            }
        }
        Ok(self)
    }

    pub(crate) fn names_a_privilege(self) -> bool {
        self.user || self.kernel || self.hypervisor
    }

    pub(super) fn apply(self, attr: &mut perf_event_attr, leads: bool) {
        if self.names_a_privilege() {
            attr.set_exclude_user((!self.user).into());
            attr.set_exclude_kernel((!self.kernel).into());
            attr.set_exclude_hv((!self.hypervisor).into());
        }
        attr.set_exclude_guest((self.host && !self.guest).into());
        attr.set_exclude_host((self.guest && !self.host).into());
        attr.set_exclude_idle(self.not_idle.into());
        // The kernel pins a group through its leader, and refuses the flag on a member.
        attr.set_pinned((self.pinned && leads).into());
    }
}
