//! The settings of one user's `auth-provider` in a kubeconfig, to be changed.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use serde_json::Value;

pub struct TokenStore {
    file: File,
    user: String,
}

impl TokenStore {
    /// Fails unless the file can be written, and blocks while another of our processes holds it.
    pub fn lock(path: &Path, user: String) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        file.lock()?;
        Ok(Self { file, user })
    }

    pub fn read(&self) -> io::Result<Value> {
        Ok(self.settings_in(&mut self.document()?)?.take())
    }

    /// Writes in place as kubectl does, so that the file keeps its links, owner and mode.
    pub fn write(&self, changes: &[(&str, &str)]) -> io::Result<()> {
        let mut document = self.document()?;
        let settings = self.settings_in(&mut document)?;
        for &(key, value) in changes {
            settings[key] = value.into();
        }
        let text = serde_saphyr::to_string(&document).map_err(io::Error::other)?;
        let mut file = &self.file;
        file.rewind()?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)?;
        file.sync_all()
    }

    fn document(&self) -> io::Result<Value> {
        let mut file = &self.file;
        file.rewind()?;
        // The parser's own message quotes the lines around the fault, which may hold a token.
        serde_saphyr::from_reader(file).map_err(|_| io::Error::other("it is not one YAML document"))
    }

    fn settings_in<'a>(&self, document: &'a mut Value) -> io::Result<&'a mut Value> {
        let mut users = document.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
        let user = users.find(|user| user["name"] == *self.user);
        let settings = user.and_then(|user| user.pointer_mut("/user/auth-provider/config"));
        settings.filter(|it| it.is_object()).ok_or_else(|| io::Error::other("the login is no longer in it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_that_users_tokens_change() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = |token: &str| {
            format!(
                "\u{feff}# Mine\r\nfuture: [\"no\", \"012\", 1]\r\nusers:\r\n\
                 - {{name: other, user: {{auth-provider: {{config: {{refresh-token: old}}}}}}}}\r\n\
                 - {{name: me, user: {{auth-provider: {{config: {{refresh-token: {token}}}}}}}}}\r\n"
            )
        };
        std::fs::write(&file, text(&"long".repeat(200))).unwrap();
        let store = TokenStore::lock(file.path(), "me".to_owned()).unwrap();
        store.write(&[("refresh-token", "new")]).unwrap();
        let written = store.document().unwrap();
        std::fs::write(&file, text("new")).unwrap();
        assert_eq!(written, store.document().unwrap());
        assert_eq!(store.read().unwrap()["refresh-token"], "new");
    }
}
