// The API key, which is kept until the tab closes.

const STORED = "tuckerbox-key";
const [dialog, box, refused, changer] = ["key-dialog", "key", "key-refused", "change-key"].map((id) =>
  document.getElementById(id),
);
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** After a 401. All the requests that are waiting share one dialog. */
export const requireKey = () => (asking ??= ask(currentKey() !== null).finally(() => (asking = null)));

/** Whether a key was given. */
function ask(wasRefused) {
  refused.hidden = !wasRefused;
  box.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem(STORED, box.value.trim());
      changer.hidden = !currentKey();
      resolve(Boolean(dialog.returnValue));
    };
  });
}

changer.hidden = !currentKey();
// Another key may be of another project, so nothing that is shown can stay.
changer.onclick = async () => {
  if (await ask(false)) location.reload();
};
