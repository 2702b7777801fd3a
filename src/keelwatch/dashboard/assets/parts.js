// Small parts that pages name by their tag, and that need the browser's own state.
(function (keelwatch) {
  "use strict";
  const { createElement: h, useContext, useEffect, useRef } = React;
  const page = document.documentElement;

  if (localStorage.keelwatchTheme) page.dataset.theme = localStorage.keelwatchTheme;

  keelwatch.switchTheme = function () {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (page.dataset.theme || system) === "dark" ? "light" : "dark";
    localStorage.keelwatchTheme = page.dataset.theme = theme;
    dispatchEvent(new Event("keelwatch-theme"));
  };

  // navigator.clipboard exists only on HTTPS and loopback.
  keelwatch.copy = async function (button) {
    getSelection().selectAllChildren(button.previousElementSibling);
    document.execCommand("copy");
  };

  const ICONS = {
    alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.2v.1",
    clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
    close: "M6 6l12 12M18 6 6 18",
    down: "M12 5v14M6 13l6 6 6-6",
    download: "M12 4v11M7 11l5 5 5-5M5 20h14",
    incidents: "M6 17v-6a6 6 0 0 1 12 0v6l1.5 1.5h-15zM10 21h4",
    info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5M12 7.8v.1",
    overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
    releases: "M4 4h8l9 9-8 8-9-9zM8.5 8.5v.1",
    rules: "M12 3 5 6v6c0 4 3 7.5 7 9 4-1.5 7-5 7-9V6zM9 12l2 2 4-4",
    runs: "M4 6h8M8 12h9M13 18h7",
    settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4.5v5M9 14.5v5",
    "sign-out": "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
    theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
    tools: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
    up: "M12 19V5M6 11l6-6 6 6",
    wall: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  };

  function Icon({ name }) {
    if (name === "logo") return h("span", { className: "logo" });
    return h("svg", { className: "glyph", viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));
  }

  function Freshness() {
    const { view, isStale } = useContext(keelwatch.Context);
    const title = `Updated at ${view.at} UTC, and every ${view.refresh} s`;
    return h("span", { className: `status freshness ${isStale ? "warn" : "good"}`, title }, isStale ? "Stale" : "Live");
  }

  function Stale() {
    const { view, isStale } = useContext(keelwatch.Context);
    const age = view ? ` This data is stale: it is from ${view.at} UTC.` : "";
    return isStale && h("div", { className: "stale", role: "alert" }, `Keelwatch is not answering.${age} Trying again…`);
  }

  function Result({ action, children = null }) {
    const { result, draw } = useContext(keelwatch.Context);
    return result?.action === action && result.result ? draw(result.result) : children;
  }

  function Confirm({ form, onYes, onClose }) {
    const dialog = useRef();
    useEffect(() => dialog.current.showModal(), []);
    const label = form.querySelector("[type=submit]").textContent;
    return h(
      "dialog",
      { ref: dialog, onClose, "aria-label": label },
      h("h2", null, `${label}?`),
      h("p", null, form.dataset.confirm),
      h(
        "form",
        { method: "dialog" },
        h("button", null, "Cancel"),
        h("button", { className: "danger solid", onClick: () => onYes(form) }, label),
      ),
    );
  }

  Object.assign(keelwatch.parts, { Confirm, Icon, Freshness, Result, Stale });
})((window.keelwatch ??= { parts: {} }));
