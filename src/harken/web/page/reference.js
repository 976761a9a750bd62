// Swagger UI, in the browser's colour scheme.

const darkQuery = matchMedia("(prefers-color-scheme: dark)");
darkQuery.onchange = () =>
  document.documentElement.classList.toggle("dark-mode", darkQuery.matches);
darkQuery.dispatchEvent(new Event("change"));
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null });
