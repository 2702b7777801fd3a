// The one Dash component of the board. It draws the elements that the server sends, and turns
// links and forms into the `request` and `command` that the server's callbacks answer.
(function (keelwatch) {
  "use strict";
  const { createContext, createElement: h, useEffect, useRef, useState } = React;

  const ANSWER_WITHIN = 8000;
  const TOAST_LASTS = 6000;
  const Context = (keelwatch.Context = createContext());

  // A field keeps its focus and what was typed across refreshes, until its own value changes.
  function Field({ tag, ...props }) {
    const ref = useRef();
    useEffect(() => void (ref.current.value = props.defaultValue), [props.defaultValue]);
    return h(tag, { ...props, ref });
  }

  function draw(node) {
    if (node === null || typeof node === "string") return node;
    const { tag, props, children } = node;
    if ("defaultValue" in props) return h(Field, { ...props, tag, key: props.name }, ...children.map(draw));
    return h(keelwatch.parts[tag] || tag, props, ...children.map(draw));
  }

  function closePopovers(except) {
    for (const popover of document.querySelectorAll("details.popover[open]")) {
      if (popover.contains(except)) continue;
      if (popover.contains(document.activeElement)) popover.firstChild.focus();
      popover.open = false;
    }
  }

  // A click anywhere in a row follows its first link, unless it was on a control or selected text.
  function linkOfRow(target) {
    if (target.closest("form, summary") || !getSelection().isCollapsed) return null;
    return target.closest("tbody tr")?.querySelector("td:is(.wide, :first-child) a[href]");
  }

  // Asks for the page now, and again whenever it is due. Returns [ask, is it overdue].
  function usePolling({ root, view, setProps }) {
    const [isStale, setStale] = useState(false);
    const timer = useRef();

    function askWithin(patience) {
      const url = (location.pathname + location.search).slice(root.length);
      setProps({ request: { url, at: Date.now() } });
      clearTimeout(timer.current);
      timer.current = setTimeout(giveUp, patience);
    }
    const ask = () => askWithin(ANSWER_WITHIN);
    async function giveUp() {
      setStale(true);
      // Asking again drops the answer that is on its way, so a server that is only slow gets longer.
      askWithin(3 * ANSWER_WITHIN);
      // A page, unlike a callback, answers an ended session with a redirect to the sign-in form.
      const page = await fetch(root, { redirect: "manual" }).catch(() => ({}));
      if (page.type === "opaqueredirect") location.reload();
    }
    const askIfSeen = () => document.hidden || ask();

    useEffect(() => {
      ask();
      const offline = () => setStale(true);
      const events = { popstate: ask, online: ask, offline, visibilitychange: askIfSeen };
      for (const [name, listener] of Object.entries(events)) addEventListener(name, listener);
    }, []);
    useEffect(() => {
      if (!view) return;
      document.title = view.title;
      setStale(false);
      clearTimeout(timer.current);
      timer.current = setTimeout(askIfSeen, view.refresh * 1000);
    }, [view]);
    return [ask, isStale];
  }

  function Board(props) {
    const { root, request, view, outcome, setProps } = props;
    const [ask, isStale] = usePolling(props);
    const [question, setQuestion] = useState(null);
    const [toast, setToast] = useState(null);
    const [result, setResult] = useState(null);
    const sent = useRef({});
    const goesToTop = useRef(false);

    function go(url, toTop) {
      const target = new URL(url, location);
      goesToTop.current = toTop || target.pathname !== location.pathname;
      if (target.href !== location.href) history.pushState(null, "", target);
      closePopovers(null);
      ask();
    }
    function send(form) {
      const fields = Object.fromEntries(new FormData(form));
      setProps({ command: { url: view.url, action: form.dataset.action, fields, at: Date.now() } });
      form.ariaBusy = "true";
      const timer = setTimeout(() => {
        form.ariaBusy = null;
        setToast({ ok: false, message: "No answer yet. This may or may not have been done." });
      }, 4 * ANSWER_WITHIN);
      sent.current = { form, timer };
    }

    function onClick(event) {
      const target = event.target;
      closePopovers(target);
      if (target.closest("[data-theme-switch]")) return keelwatch.switchTheme();
      const copy = target.closest("[data-copy]");
      if (copy) return keelwatch.copy(copy).then(() => setToast({ ok: true, message: "Copied" }));
      const link = target.closest("a[href]") ?? linkOfRow(target);
      const isPlain = !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
      if (isPlain && link?.getAttribute("href").startsWith(root) && !link.hasAttribute("download")) {
        event.preventDefault();
        go(link.href, "top" in link.dataset);
      }
    }
    function onSubmit(event) {
      const form = event.target;
      if (form.getAttribute("method")) return;
      event.preventDefault();
      if (form.ariaBusy) return;
      if (form.dataset.confirm) return setQuestion(form);
      if (form.dataset.action) return send(form);
      const url = new URL(form.getAttribute("action"), location);
      for (const [name, value] of new FormData(form)) {
        if (value.trim()) url.searchParams.set(name, value.trim());
        else url.searchParams.delete(name);
      }
      go(url);
    }
    function onChange({ target }) {
      if (target.matches("form.filters select")) target.form.requestSubmit();
    }

    useEffect(() => {
      // These pages have charts, and the library can load while the server works on the first answer.
      if (/^(incidents\/.+)?$/.test(location.pathname.slice(root.length))) keelwatch.loadPlotly(props.plotly);
      addEventListener("keydown", (event) => {
        if (event.key === "Escape") closePopovers(null);
        const search = document.querySelector("input[type=search]");
        if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
          event.preventDefault();
          search.focus();
        }
      });
    }, []);
    useEffect(() => {
      if (goesToTop.current) {
        goesToTop.current = false;
        setResult(null);
        scrollTo(0, 0);
        document.querySelector("main").focus({ preventScroll: true });
      }
      // Opening a row's content changes the URL too, and must not scroll.
      if (!view?.url.includes("event=")) document.querySelector(".sought")?.scrollIntoView({ block: "center" });
      const onward = document.querySelector("a[data-follow]");
      if (!onward) return;
      history.replaceState(null, "", onward.href);
      ask();
    }, [view?.url]);
    useEffect(() => {
      if (!outcome) return;
      const { form, timer } = sent.current;
      clearTimeout(timer);
      form.ariaBusy = null;
      setToast(outcome);
      setResult(outcome);
      if (!outcome.ok) return;
      if (!outcome.result) form.reset();
      go(outcome.go_to || location.href);
    }, [outcome]);
    useEffect(() => {
      const timer = setTimeout(setToast, toast?.ok ? TOAST_LASTS : 3 * TOAST_LASTS, null);
      return () => clearTimeout(timer);
    }, [toast]);

    const { Confirm, Stale } = keelwatch.parts;
    const isLoading = request?.url !== view?.url;
    return h(
      Context.Provider,
      { value: { go, view, isStale, result, draw, plotly: props.plotly } },
      h(
        "div",
        { onClick, onSubmit, onChange, className: "board", "aria-busy": isLoading, "data-stale": isStale },
        view ? draw(view.tree) : h(Stale),
        question && h(Confirm, { form: question, onYes: send, onClose: () => setQuestion(null) }),
        h("div", { role: "status" }, toast?.message && h("div", { className: `toast ${toast.ok ? "" : "bad"}` }, toast.message)),
      ),
    );
  }

  keelwatch.Board = Board;
})((window.keelwatch ??= { parts: {} }));
